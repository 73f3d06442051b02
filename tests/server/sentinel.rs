//! `sentinel-port`, on one node.

use crate::broker::{Broker, free_port};
use crate::raw::Raw;

fn start(flags: &[&str]) -> (Broker, u16) {
    let broker = Broker::start_with(|command| {
        let port = free_port().to_string();
        command
            .args(["--bind", "127.0.0.1", "--sentinel-port", &port])
            .args(flags);
    });
    let (addresses, _) = broker.first_line.split_once(" (Sentinel)").unwrap();
    let port = addresses.rsplit(':').next().unwrap().parse().unwrap();
    (broker, port)
}

#[test]
fn any_name_leads_to_this_node_with_or_without_a_login() {
    let (broker, port) = start(&["--requirepass", "secret"]);
    let address = format!("*2|$9|127.0.0.1|$5|{}|", broker.port);
    let mut client = Raw::connect(port);
    client.converse(&[
        ("SENTINEL get-master-addr-by-name any", &address),
        ("AUTH other", "+OK|"),
        ("CLIENT SETINFO lib-name x", "+OK|"),
        ("PING", "+PONG|"),
        ("ROLE", "*2|$8|sentinel|*1|$8|mymaster|"),
        ("SENTINEL REPLICAS any", "*0|"),
        ("SENTINEL SENTINELS any", "*0|"),
    ]);
    assert!(client.ask("INFO").contains("redis_mode:sentinel"));
    assert!(client.ask("HELLO 3").starts_with("%6"));
    let master = client.ask("SENTINEL MASTER other");
    assert!(
        master.starts_with("%9") && master.contains(&broker.port.to_string()),
        "{master}"
    );
    let answer = broker.connect().ask("SENTINEL MASTERS");
    assert!(answer.starts_with("-ERR unknown command"), "{answer}");
}

#[test]
fn no_message_enters_or_leaves_by_it() {
    let (broker, port) = start(&[]);
    let (mut client, mut subscriber) = (Raw::connect(port), broker.subscriber(&["a"]));
    assert!(
        client
            .ask("PUBLISH a x")
            .starts_with("-ERR unknown command")
    );
    subscriber.converse(&[("PING", "*2|$4|pong|$0||")]);
    client.subscribe(&["+switch-master", "b"]);
    client.converse(&[("PSUBSCRIBE *", "*3|$10|psubscribe|$1|*|:3|")]);
    broker.connect().converse(&[("PUBLISH b x", ":0|")]);
    client.converse(&[
        ("PING", "*2|$4|pong|$0||"),
        ("PUNSUBSCRIBE", "*3|$12|punsubscribe|$1|*|:2|"),
    ]);
}

#[test]
fn its_clients_count_and_take_at_most_half_of_maxclients() {
    let (broker, port) = start(&["--maxclients", "2"]);
    let full = "-ERR max number of clients reached\r\n";
    let mut first = Raw::connect(port);
    first.converse(&[("PING", "+PONG|")]);
    let mut client = broker.connect();
    client.converse(&[("PING", "+PONG|")]);
    broker.connect().expect(full);
    let mut second = Raw::connect(port);
    second.converse(&[("PING", "+PONG|")]);
    assert_eq!(first.rest(), b"");
}

#[test]
fn the_connection_that_has_been_idle_longest_makes_way() {
    let (_broker, port) = start(&["--maxclients", "4"]);
    let ping = |client: &mut Raw| client.converse(&[("PING", "+PONG|")]);
    let (mut older, mut idle) = (Raw::connect(port), Raw::connect(port));
    ping(&mut idle);
    ping(&mut older);
    ping(&mut Raw::connect(port));
    assert_eq!(idle.rest(), b"");
    ping(&mut older);
}

#[test]
fn only_a_connection_that_never_asks_is_closed_after_auth_timeout() {
    let (_broker, port) = start(&["--auth-timeout", "2"]);
    let mut asker = Raw::connect(port);
    asker.converse(&[("PING", "+PONG|")]);
    assert_eq!(Raw::connect(port).rest(), b"");
    asker.converse(&[("PING", "+PONG|")]);
}

#[test]
fn an_endless_request_ends_its_connection() {
    let (_broker, port) = start(&[]);
    let mut client = Raw::connect(port);
    client.send("x".repeat(10_000));
    assert!(client.rest().starts_with(b"-ERR Protocol error"));
}
