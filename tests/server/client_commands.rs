//! CLIENT and its subcommands.

use crate::broker::at_1_and_4_shards;
use crate::common::array;
use crate::info::part;

fn ids(list: &str) -> Vec<usize> {
    let lines = list.lines().filter(|line| line.starts_with("id="));
    lines.map(|line| part(line, "id")).collect()
}

#[test]
fn client_info_shows_what_the_connection_has_set() {
    at_1_and_4_shards(|broker| {
        let mut client = broker.connect();
        client.converse(&[
            ("CLIENT GETNAME", "$-1|"),
            ("CLIENT SETNAME worker", "+OK|"),
            ("CLIENT GETNAME", "$6|worker|"),
            ("CLIENT SETINFO LIB-NAME lib", "+OK|"),
            ("CLIENT SETINFO lib-ver 1.2", "+OK|"),
            (
                "CLIENT SETINFO colour red",
                "-ERR Unrecognized option 'colour'|",
            ),
            ("SELECT 3", "+OK|"),
        ]);
        let (id, address, port) = (client.id(), client.address(), broker.port);
        client.ask("HELLO 3");
        let info = client.ask("CLIENT INFO");
        for expected in [
            &format!("txt:id={id} addr={address} laddr=127.0.0.1:{port} "),
            " name=worker ",
            " flags=N db=3 sub=0 psub=0 ssub=0 multi=-1 ",
            " cmd=client|info user=default redir=-1 resp=3 lib-name=lib lib-ver=1.2\n",
        ] {
            assert!(info.contains(expected), "no {expected:?} in {info}");
        }
        assert!(client.ask("CLIENT HELP").contains("\r\n+SETINFO "));
    });
}

#[test]
fn client_list_gives_true_counts_and_backlogs_from_every_core() {
    at_1_and_4_shards(|broker| {
        let mut clients = [(); 5].map(|()| broker.connect());
        let all = clients.each_mut().map(|client| client.id());
        let [operator, stalled, mixed, queuing, _] = &mut clients;
        stalled.subscribe(&["news", "other"]);
        for request in ["PSUBSCRIBE a*", "PSUBSCRIBE b*", "SSUBSCRIBE s"] {
            mixed.ask(request);
        }
        queuing.converse(&[("MULTI", "+OK|"), ("PING", "+QUEUED|")]);
        let stream = operator.publish_megabytes("news", 16);

        let list = operator.ask("CLIENT LIST");
        assert_eq!(ids(&list), all);
        let lines: Vec<_> = list.lines().skip(1).collect();
        assert!(
            lines[1].contains(" flags=P db=0 sub=2 psub=0 ssub=0 "),
            "{list}"
        );
        assert!(
            lines[2].contains(" flags=P db=0 sub=0 psub=2 ssub=1 "),
            "{list}"
        );
        assert!(
            lines[3].contains(" flags=x ") && part(lines[3], "multi") == 1,
            "{list}"
        );
        assert!(
            (1..stream.len()).contains(&part(lines[1], "omem")),
            "{list}"
        );
        assert_eq!(ids(&operator.ask("CLIENT LIST TYPE pubsub")), all[1..3]);
        assert_eq!(
            ids(&operator.ask("CLIENT LIST TYPE normal")),
            [all[0], all[3], all[4]]
        );
        assert_eq!(
            ids(&operator.ask(&format!("CLIENT LIST ID {} 999 {}", all[2], all[4]))),
            [all[2], all[4]]
        );

        stalled.expect(stream);
        assert_eq!(
            part(&operator.ask(&format!("CLIENT LIST ID {}", all[1])), "omem"),
            0
        );
    });
}

#[test]
fn client_kill_closes_those_that_fit_every_filter() {
    at_1_and_4_shards(|broker| {
        let mut operator = broker.connect();
        let mut victims = [(); 4].map(|()| broker.connect());
        let ids = victims.each_mut().map(|victim| victim.id());
        let mut subscribers = [(); 4].map(|()| broker.subscriber(&["news"]));
        operator.converse(&[
            (&format!("CLIENT KILL {}", victims[0].address()), "+OK|"),
            (
                &format!("CLIENT KILL {}", victims[0].address()),
                "-ERR No such client|",
            ),
            (&format!("CLIENT KILL ADDR {}", victims[1].address()), ":1|"),
            (&format!("CLIENT KILL ID {} TYPE pubsub", ids[2]), ":0|"),
            (&format!("CLIENT KILL ID {} USER default", ids[2]), ":1|"),
            ("CLIENT KILL MAXAGE 1000", ":0|"),
            ("CLIENT KILL TYPE replica", ":0|"),
            ("CLIENT KILL LADDR 127.0.0.1:1", ":0|"),
            ("CLIENT KILL TYPE pubsub\r\nPUBLISH news x", ":4|:0|"),
            (
                &format!("CLIENT KILL LADDR 127.0.0.1:{}", broker.port),
                ":1|",
            ),
            ("CLIENT KILL TYPE normal SKIPME no", ":1|"),
        ]);
        for client in victims
            .iter_mut()
            .chain(&mut subscribers)
            .chain([&mut operator])
        {
            assert_eq!(client.rest(), b"");
        }
    });
}

#[test]
fn bad_filters_are_refused() {
    at_1_and_4_shards(|broker| {
        broker.connect().converse(&[
            (
                "CLIENT KILL ID 0",
                "-ERR client-id should be greater than 0|",
            ),
            ("CLIENT KILL TYPE odd", "-ERR Unknown client type 'odd'|"),
            ("CLIENT KILL USER nobody", "-ERR No such user 'nobody'|"),
            ("CLIENT KILL SKIPME perhaps", "-ERR syntax error|"),
            ("CLIENT KILL ID 1 TYPE", "-ERR syntax error|"),
            ("CLIENT LIST ID x", "-ERR Invalid client ID|"),
            ("CLIENT LIST TYPE", "-ERR syntax error|"),
        ]);
    });
}

#[test]
fn client_reply_mutes_replies_but_neither_acks_nor_messages() {
    at_1_and_4_shards(|broker| {
        let mut client = broker.connect();
        client.converse(&[
            ("CLIENT REPLY SKIP\r\nPUBLISH a x\r\nECHO 1", "$1|1|"),
            (
                "CLIENT REPLY OFF\r\nINFO\r\nNONSENSE\r\nCLIENT REPLY SKIP\r\nPING\r\nPING",
                "",
            ),
            ("CLIENT REPLY ON", "+OK|"),
            ("CLIENT REPLY MAYBE", "-ERR syntax error|"),
            ("CLIENT REPLY OFF", ""),
        ]);
        client.subscribe(&["a"]);
        assert_eq!(broker.connect().ask("PUBLISH a x"), ":1\r\n");
        client.expect(array(&["message", "a", "x"]));
        client.converse(&[("PING\r\nRESET\r\nPING", "+RESET|+PONG|")]);
    });
}
