//! How connections end, and requests of unusual shape or size.

use std::net::Shutdown;
use std::time::Duration;

use socket2::SockRef;

use crate::broker::{at_1_and_4_shards, eventually};
use crate::common::array;
use crate::raw::{crlf, shown};

#[test]
fn a_protocol_error_follows_earlier_replies_and_closes_that_connection_alone() {
    at_1_and_4_shards(|broker| {
        let mut bystander = broker.subscriber(&["a"]);
        for (request, error) in [
            ("*x\r\n", "invalid multibulk length"),
            ("*1\r\n$-5\r\n", "invalid bulk length"),
            ("*1\r\n\r\n", "expected '$', got ' '"),
            ("*1\r\n$4\r\nPINGxx", "invalid CRLF in request"),
            ("ECHO 'open\r\n", "unbalanced quotes in request"),
        ] {
            let mut client = broker.connect();
            client.send(format!("PUBLISH a before\r\n{request}PUBLISH a after\r\n"));
            client.expect(crlf(&format!(":1|-ERR Protocol error: {error}|")));
            assert_eq!(client.rest(), b"");
            bystander.expect(array(&["message", "a", "before"]));
        }
        bystander.converse(&[("PING", "*2|$4|pong|$0||")]);
    });
}

#[test]
fn a_protocol_error_quotes_the_offending_byte_unchanged() {
    at_1_and_4_shards(|broker| {
        let mut client = broker.connect();
        client.send(b"*1\r\n\xff\r\n");
        client.expect(b"-ERR Protocol error: expected '$', got '\xff'\r\n");
    });
}

#[test]
fn a_web_page_cannot_publish() {
    at_1_and_4_shards(|broker| {
        let mut subscriber = broker.subscriber(&["a"]);
        for head in ["POST / HTTP/1.1|Host: localhost", "host: localhost"] {
            let mut browser = broker.connect();
            browser.send(crlf(&format!("{head}||PUBLISH a forged|")));
            assert_eq!(shown(&browser.rest()), "");
        }
        // Another method is an unknown command, whose error may be sent before the close.
        let mut browser = broker.connect();
        browser.send(crlf("PUT / HTTP/1.1|Host: localhost||PUBLISH a forged|"));
        assert!(!browser.rest().ends_with(b":1\r\n"));
        subscriber.converse(&[("PING", "*2|$4|pong|$0||")]);
    });
}

#[test]
fn nothing_runs_after_quit() {
    at_1_and_4_shards(|broker| {
        let (mut subscriber, mut client) = (broker.subscriber(&["a"]), broker.connect());
        client.send("MULTI\r\nPUBLISH a queued\r\nQUIT\r\nEXEC\r\nPUBLISH a late\r\n");
        assert_eq!(client.rest(), b"+OK\r\n+QUEUED\r\n+OK\r\n");
        subscriber.converse(&[("PING", "*2|$4|pong|$0||")]);
    });
}

#[test]
fn a_pipeline_is_answered_after_a_half_close() {
    at_1_and_4_shards(|broker| {
        let (mut subscriber, mut client) = (broker.subscriber(&["a"]), broker.connect());
        client.send(array(&["PUBLISH", "a", "x"]).repeat(20_000));
        client.send("*3\r\n$7\r\nPUBLISH\r\n$1\r\na\r\n$9\r\nunfini");
        client.stream().shutdown(Shutdown::Write).unwrap();
        assert!(client.rest() == b":1\r\n".repeat(20_000));
        subscriber.expect(array(&["message", "a", "x"]).repeat(20_000));
        subscriber.converse(&[("PING", "*2|$4|pong|$0||")]);
    });
}

#[test]
fn requests_may_arrive_a_byte_at_a_time() {
    at_1_and_4_shards(|broker| {
        let (mut client, mut other) = (broker.connect(), broker.connect());
        for byte in [array(&["ECHO", "a\r\nb"]), "ECHO 'c d'\n".into()].concat() {
            client.send([byte]);
            // Gives the broker time to read the byte on its own.
            assert_eq!(other.ask("PING"), "+PONG\r\n");
        }
        client.expect(crlf("$4|a|b|$3|c d|"));
    });
}

#[test]
fn messages_of_many_megabytes_arrive_whole_and_in_place() {
    let mut large = vec![0; 9 << 20];
    fastrand::Rng::with_seed(1).fill(&mut large);
    let payloads = [
        b"before",
        &large[..],
        b"between",
        &large[7..3 << 20],
        b"after",
    ];
    at_1_and_4_shards(|broker| {
        let (mut plain, mut resp3) = (broker.subscriber(&["a"]), broker.connect());
        assert!(resp3.ask("HELLO 3").starts_with("%7\r\n"));
        resp3.converse(&[("PSUBSCRIBE *", ">3|$10|psubscribe|$1|*|:1|")]);
        let mut publisher = broker.connect();
        publisher.send(
            payloads
                .map(|p| array(&[&b"PUBLISH"[..], b"a", p]))
                .concat(),
        );
        publisher.expect(":2\r\n".repeat(payloads.len()));
        for payload in payloads {
            plain.expect(array(&[&b"message"[..], b"a", payload]));
            let mut push = array(&[&b"pmessage"[..], b"*", b"a", payload]);
            push[0] = b'>';
            resp3.expect(push);
        }
    });
}

#[test]
fn a_close_or_a_reset_removes_every_subscription() {
    at_1_and_4_shards(|broker| {
        let mut observer = broker.connect();
        for linger in [None, Some(Duration::ZERO)] {
            let mut client = broker.subscriber(&["a", "b", "c", "d"]);
            client.converse(&[
                ("PSUBSCRIBE *", "*3|$10|psubscribe|$1|*|:5|"),
                ("SSUBSCRIBE a", "*3|$10|ssubscribe|$1|a|:1|"),
            ]);
            // A linger of zero turns the close into a reset.
            SockRef::from(client.stream()).set_linger(linger).unwrap();
            drop(client);
            eventually(|| observer.ask("PUBSUB NUMPAT") == ":0\r\n");
            observer.converse(&[
                ("PUBSUB CHANNELS", "*0|"),
                ("PUBSUB SHARDCHANNELS", "*0|"),
                ("PUBLISH a x", ":0|"),
            ]);
        }
    });
}
