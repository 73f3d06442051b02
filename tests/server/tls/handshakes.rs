//! Who gets in, and what those who do not can cost.

use std::fs;
use std::io::{Read, Write};

use rustls::ALL_VERSIONS;
use rustls::version::{TLS12, TLS13};

use super::authority::{Authority, dial};
use super::client::Client;
use crate::broker::eventually;
use crate::common::array;
use crate::raw::Raw;

#[test]
fn tls_auth_clients_decides_who_gets_in() {
    let (ours, theirs) = (Authority::new(), Authority::new());
    let anonymous = Some(("CertificateRequired", "showed no certificate"));
    let stranger = Some(("received fatal alert", "not signed by an authority"));
    for (flags, refusals) in [
        ("", [None, anonymous, stranger]),
        ("--tls-auth-clients optional", [None, None, stranger]),
        ("--tls-auth-clients no", [None, None, None]),
    ] {
        let broker = ours.broker(flags);
        for (identity, refusal) in [Some(&ours), None, Some(&theirs)].into_iter().zip(refusals) {
            let mut client = Client::new(&broker, ours.client_config(identity, ALL_VERSIONS));
            if let Some((alert, reason)) = refusal {
                client.expect_failure(alert);
                broker.log_line_with(reason);
            } else {
                client.converse("PING", "+PONG|");
            }
        }
    }
}

#[test]
fn tls_protocols_rules_out_the_other_version() {
    let authority = Authority::new();
    for (name, allowed, other) in [("TLSv1.2", &TLS12, &TLS13), ("tlsv1.3", &TLS13, &TLS12)] {
        let broker = authority.broker(&format!("--tls-protocols {name}"));
        let client = |version| {
            Client::new(
                &broker,
                authority.client_config(Some(&authority), &[version]),
            )
        };
        client(allowed).converse("PING", "+PONG|");
        client(other).expect_failure("ProtocolVersion");
        broker.log_line_with("that tls-protocols allows");
    }
}

#[test]
fn requests_that_come_with_the_end_of_the_handshake_are_answered() {
    let authority = Authority::new();
    let broker = authority.broker("");
    for count in [1, 10_000] {
        let mut client = authority.connect(&broker);
        let stream = &mut client.0;
        stream.conn.set_buffer_limit(None);
        stream.conn.write_tls(&mut stream.sock).unwrap();
        while stream.conn.is_handshaking() {
            assert_ne!(stream.conn.read_tls(&mut stream.sock).unwrap(), 0);
            stream.conn.process_new_packets().unwrap();
        }
        let finished_and_requests = client.encrypt(&b"PING\r\n".repeat(count));
        client.0.sock.write_all(&finished_and_requests).unwrap();
        client.expect(b"+PONG\r\n".repeat(count));
    }
}

#[test]
fn a_silent_peer_holds_a_place_until_its_deadline() {
    let authority = Authority::new();
    let broker = authority.broker("--maxclients 1");
    let mut silent = Raw::over(dial(&broker));
    let mut refused = authority.connect(&broker);
    refused.expect("-ERR max number of clients reached\r\n");
    refused.expect_close_notify();

    assert_eq!(silent.rest(), b"");
    broker.log_line_with("did not finish it in 10s");
    eventually(|| {
        let (mut client, mut answer) = (authority.connect(&broker), [0]);
        let asked = client.0.write_all(b"PING\r\n");
        asked
            .and_then(|()| client.0.read_exact(&mut answer))
            .is_ok()
            && answer == *b"+"
    });
}

#[test]
fn unfinished_handshakes_hold_up_nobody_and_are_logged_at_a_bounded_rate() {
    const PEERS: usize = 200;
    let authority = Authority::new();
    let broker = authority.broker("");
    let mut subscriber = authority.subscriber(&broker);
    let mut peers = Vec::from_iter((0..PEERS).map(|_| Raw::over(dial(&broker))));
    peers.iter_mut().for_each(|peer| peer.send([22, 3]));
    authority.connect(&broker).converse("PUBLISH a x", ":1|");
    subscriber.expect(array(&["message", "a", "x"]));

    drop(peers);
    let (mut lines, mut failures) = (0, 0);
    while failures < PEERS {
        let line = broker.log_line_with("TLS handshake");
        let summary = line.strip_suffix(" more TLS handshakes failed");
        failures += summary.map_or(1, |s| s.rsplit(' ').next().unwrap().parse().unwrap());
        lines += 1;
    }
    assert_eq!(failures, PEERS);
    assert!(lines < PEERS / 2, "{lines}");
}

#[test]
fn a_plain_client_is_named_in_the_log_and_a_health_check_is_not() {
    let broker = Authority::new().broker("");
    drop(dial(&broker));
    let mut plain = Raw::over(dial(&broker));
    plain.send("PING\r\n");
    let line = broker.log_line_with("TLS handshake");
    assert!(
        line.contains("does not speak TLS") && line.contains(&plain.address()),
        "{line}"
    );
}

#[test]
fn handshakes_yield_to_the_cores() {
    let authority = Authority::new();
    let broker = authority.broker("");
    authority.connect(&broker).converse("PING", "+PONG|");
    let niceness = |name: &str| -> i32 {
        let threads = fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap();
        let mut stats = threads.flat_map(|t| fs::read_to_string(t.unwrap().path().join("stat")));
        let stat = stats.find(|stat| stat.contains(name)).unwrap();
        stat.split(' ').nth(18).unwrap().parse().unwrap()
    };
    assert_eq!(
        niceness("(handshakes)"),
        (niceness("(core-0)") + 10).min(19)
    );
}
