//! CLUSTER, with and without `cluster-enabled`.

use crate::broker::{at_1_and_4_shards, at_1_and_4_shards_with};
use crate::info::field;

const ENABLED: &[&str] = &["--cluster-enabled", "yes"];

#[test]
fn cluster_commands_are_refused_by_default() {
    at_1_and_4_shards(|broker| {
        let mut client = broker.connect();
        for request in [
            "CLUSTER INFO",
            "CLUSTER SLOTS",
            "CLUSTER KEYSLOT a",
            "READONLY",
        ] {
            client.converse(&[(request, "-ERR This instance has cluster support disabled|")]);
        }
        assert_eq!(client.figure("cluster_enabled"), 0);
    });
}

#[test]
fn one_node_owns_every_slot_at_the_address_that_it_announces() {
    at_1_and_4_shards_with(ENABLED, |broker| {
        let (mut client, port) = (broker.connect(), broker.port);
        let id = client.ask("CLUSTER MYID")[5..45].to_owned();
        let slots = |ip, port| format!("*1|*3|:0|:16383|*4|$9|{ip}|:{port}|$40|{id}|*0|");
        assert_eq!(field(&client.ask("CLUSTER INFO"), "cluster_state"), "ok");
        assert_eq!(field(&client.ask("INFO"), "redis_mode"), "cluster");
        let node = format!("{id} 127.0.0.1:{port}@0 myself,master - 0 0 1 connected 0-16383\n");
        assert!(client.ask("CLUSTER NODES").contains(&node));
        let shards = client.ask("CLUSTER SHARDS");
        assert!(shards.contains(&id) && shards.contains(":0\r\n:16383\r\n"));
        client.converse(&[
            ("CLUSTER SLOTS", &slots("127.0.0.1", port)),
            (
                "CONFIG SET cluster-announce-ip 127.0.0.9 cluster-announce-port 7",
                "+OK|",
            ),
            ("CLUSTER SLOTS", &slots("127.0.0.9", 7)),
            ("READONLY", "+OK|"),
            ("SELECT 1", "-ERR SELECT is not allowed in cluster mode|"),
        ]);
    });
}

#[test]
fn keyslot_agrees_with_redis() {
    at_1_and_4_shards_with(ENABLED, |broker| {
        broker.connect().converse(&[
            ("CLUSTER KEYSLOT foo", ":12182|"),
            ("CLUSTER KEYSLOT ''", ":0|"),
            ("CLUSTER KEYSLOT {user1}.a", ":8106|"),
            ("CLUSTER KEYSLOT {}x", ":10595|"),
            ("CLUSTER KEYSLOT a{b}{c}", ":3300|"),
            ("CLUSTER KEYSLOT a{{b}}", ":6215|"),
            ("CLUSTER KEYSLOT a{b", ":13340|"),
        ]);
    });
}
