//! TLS towards clients. This file has the established connection.

mod authority;
mod client;
mod files;
mod handshakes;

use std::io::{Read, Write};
use std::net::Shutdown;

use rustls::SupportedCipherSuite;

use crate::broker::eventually;
use crate::common::array;
use crate::shutdown::{GAVE_UP, NO_TIMEOUT, begin_stopping, read_slowly_and_ping};
use authority::Authority;
use client::Client;

#[test]
fn messages_of_any_size_cross_between_tls_and_plain_clients() {
    let authority = Authority::new();
    let broker = authority.broker("");
    let (mut plain, mut secure) = (broker.subscriber(&["a"]), authority.subscriber(&broker));
    for version in rustls::ALL_VERSIONS {
        let config = authority.client_config(Some(&authority), &[version]);
        let mut publisher = Client::new(&broker, config);
        for length in [0, 1, 16_350, 16_384, 70_000, 300_000, 3_000_000] {
            let payload = String::from_iter(('a'..='w').cycle().take(length));
            publisher.send(array(&["PUBLISH", "a", &payload]));
            publisher.expect(":2\r\n");
            plain.expect(array(&["message", "a", &payload]));
            secure.expect(array(&["message", "a", &payload]));
        }
    }
}

#[test]
fn no_publish_or_query_overtakes_a_change() {
    let authority = Authority::new();
    let broker = authority.broker("");
    crate::arrival::race(broker.port, &mut authority.connect(&broker).0);
}

#[test]
fn tls_can_be_the_only_port_and_cluster_clients_are_sent_to_it() {
    let authority = Authority::new();
    let broker = authority.broker("--port 0 --cluster-enabled yes");
    assert_eq!(broker.first_line.matches("127.0.0.1").count(), 1);
    let mut client = authority.connect(&broker);
    let port = client.0.sock.peer_addr().unwrap().port();
    client.converse(
        "CLUSTER SLOTS",
        &format!("*1|*3|:0|:16383|*4|$9|127.0.0.1|:{port}|"),
    );
}

#[test]
fn a_deep_pipeline_is_answered_in_full_whatever_the_size_of_its_records() {
    let authority = Authority::new();
    let broker = authority.broker("");
    for max_fragment_size in [Some(32), Some(1000), None] {
        let mut config = authority.client_config(Some(&authority), rustls::ALL_VERSIONS);
        config.max_fragment_size = max_fragment_size;
        let mut client = Client::new(&broker, config);
        client.send("PUBLISH a x\r\n".repeat(60_000));
        client.expect(":0\r\n".repeat(60_000));
    }
}

#[test]
fn records_may_come_in_pieces_and_keys_may_change() {
    let authority = Authority::new();
    let broker = authority.broker("");
    let (mut subscriber, mut publisher) = (authority.subscriber(&broker), broker.connect());
    subscriber.0.conn.refresh_traffic_keys().unwrap();
    for byte in subscriber.encrypt(b"PING\r\n") {
        publisher.converse(&[("PUBLISH a x", ":1|")]);
        subscriber.expect(array(&["message", "a", "x"]));
        subscriber.0.sock.write_all(&[byte]).unwrap();
    }
    subscriber.expect(array(&["pong", ""]));
}

#[test]
fn tls_1_2_gets_a_cipher_whose_key_never_wears_out() {
    let authority = Authority::new();
    let broker = authority.broker("");
    let config = authority.client_config(Some(&authority), &[&rustls::version::TLS12]);
    let mut client = Client::new(&broker, config);
    client.converse("PING", "+PONG|");
    let Some(SupportedCipherSuite::Tls12(suite)) = client.0.conn.negotiated_cipher_suite() else {
        panic!("only TLS 1.2 was offered");
    };
    assert_eq!(suite.common.confidentiality_limit, u64::MAX);
}

#[test]
fn close_notify_ends_the_requests_but_not_their_answers() {
    let authority = Authority::new();
    let broker = authority.broker("");
    let mut client = authority.connect(&broker);
    client.converse("PING", "+PONG|");
    let mut records = client.encrypt(b"PING\r\n");
    client.0.conn.send_close_notify();
    records.extend(client.encrypt(b""));
    client.0.sock.write_all(&records).unwrap();
    client.expect("+PONG\r\n");
    client.expect_close_notify();
}

#[test]
fn a_record_that_is_spoiled_or_cut_short_ends_only_its_connection() {
    let authority = Authority::new();
    let broker = authority.broker("");
    let [mut spoiled, mut cut, mut healthy] = [(); 3].map(|()| authority.subscriber(&broker));
    let mut record = spoiled.encrypt(b"PING\r\n");
    *record.last_mut().unwrap() ^= 1;
    spoiled.0.sock.write_all(&record).unwrap();
    spoiled.expect_failure("BadRecordMac");
    let record = cut.encrypt(b"PING\r\n");
    cut.0.sock.write_all(&record[..10]).unwrap();
    cut.0.sock.shutdown(Shutdown::Write).unwrap();
    cut.expect_close_notify();

    broker.connect().converse(&[("PUBLISH a x", ":1|")]);
    healthy.expect(array(&["message", "a", "x"]));
}

#[test]
fn a_stalled_subscriber_catches_up_or_is_evicted_by_the_budget() {
    let authority = Authority::new();
    let broker = authority.broker("--maxmemory-clients 32mb");
    let (mut subscriber, mut publisher) = (authority.subscriber(&broker), broker.connect());
    subscriber.expect(publisher.publish_megabytes("a", 16));
    publisher.publish_megabytes("a", 64);
    eventually(|| publisher.ask("PUBLISH a x") == ":0\r\n");
    broker.log_line_with("disconnecting a client");
}

#[test]
fn a_shutdown_delivers_the_backlog_and_then_close_notify() {
    let authority = Authority::new();
    let broker = authority.broker(&NO_TIMEOUT.join(" "));
    let mut subscriber = authority.subscriber(&broker);
    let messages = broker.connect().publish_megabytes("a", 16);
    begin_stopping(&broker);
    subscriber.expect(messages);
    subscriber.expect_close_notify();
}

#[test]
fn a_subscriber_that_pings_through_a_shutdown_gets_its_backlog_and_one_close_notify() {
    let authority = Authority::new();
    for version in rustls::ALL_VERSIONS {
        let broker = authority.broker(&NO_TIMEOUT.join(" "));
        let config = authority.client_config(Some(&authority), &[version]);
        let mut subscriber = Client::new(&broker, config);
        subscriber.converse("SUBSCRIBE a", "*3|$9|subscribe|$1|a|:1|");
        let backlog = broker.connect().publish_megabytes("a", 16);
        begin_stopping(&broker);
        assert!(read_slowly_and_ping(&mut subscriber.0).unwrap() == backlog);
        assert_eq!(subscriber.0.sock.read(&mut [0]).unwrap(), 0);
        drop(subscriber);
        assert!(!broker.expect_exit().contains(GAVE_UP));
    }
}
