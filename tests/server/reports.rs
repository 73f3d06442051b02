//! INFO, and the PUBSUB subcommands that Redis does not have.

use crate::broker::at_1_and_4_shards;
use crate::diagnostics::rows;
use crate::info::{field, figure, part};

fn headings(info: &str) -> String {
    let headings = info.lines().filter_map(|line| line.strip_prefix("# "));
    headings.collect::<Vec<_>>().join(" ")
}

#[test]
fn info_gives_the_sections_that_are_asked_for() {
    at_1_and_4_shards(|broker| {
        let mut client = broker.connect();
        let usual = "Server Clients Memory Persistence Stats Replication CPU Errorstats Cluster Keyspace Corecast Link Bridge";
        assert_eq!(headings(&client.ask("INFO")), usual);
        assert_eq!(
            headings(&client.ask("INFO all")),
            usual.replace("CPU", "CPU Commandstats")
        );
        assert_eq!(headings(&client.ask("INFO CPU server cpu")), "Server CPU");
        assert_eq!(client.ask("INFO nonsense"), "$0\r\n\r\n");
    });
}

#[test]
fn info_adds_up_true_figures_from_every_core() {
    at_1_and_4_shards(|broker| {
        let _subscribers = [(); 4].map(|()| broker.subscriber(&["a", "b", "c"]));
        let [mut mixed, mut client] = [(); 2].map(|()| broker.connect());
        mixed.ask("PSUBSCRIBE a*");
        mixed.ask("SSUBSCRIBE s");
        client.converse(&[
            ("PUBLISH a x", ":5|"),
            ("PUBLISH b x", ":4|"),
            ("PUBLISH z x", ":0|"),
        ]);
        client.ask("PUBLISH a");
        client.ask("SELECT x");
        let info = client.ask("INFO all");
        for (name, value) in [
            ("process_id", broker.pid() as usize),
            ("tcp_port", broker.port.into()),
            ("loading", 0),
            ("connected_clients", 6),
            ("total_connections_received", 6),
            ("pubsub_clients", 5),
            ("pubsub_channels", 3),
            ("pubsub_patterns", 1),
            ("pubsubshard_channels", 1),
            ("total_error_replies", 2),
        ] {
            assert_eq!(figure(&info, name), value, "{name}");
        }
        assert_eq!(field(&info, "role"), "master");
        assert!(figure(&info, "used_memory_rss") > figure(&info, "used_memory"));
        for (command, counts) in [
            ("publish", [3, 1, 0]),
            ("subscribe", [4, 0, 0]),
            ("select", [1, 0, 1]),
        ] {
            let stats = field(&info, &format!("cmdstat_{command}"));
            assert_eq!(
                ["calls", "rejected_calls", "failed_calls"].map(|name| part(stats, name)),
                counts
            );
        }
        let total = |name| {
            let shards = 0..figure(&info, "shards");
            shards
                .map(|n| part(field(&info, &format!("shard_{n}")), name))
                .sum::<usize>()
        };
        let names = [
            "clients",
            "subscriptions",
            "channels",
            "publishes",
            "deliveries",
        ];
        assert_eq!(names.map(total), [6, 14, 4, 3, 9]);
    });
}

#[test]
fn resetstat_clears_the_counters_of_every_core_and_leaves_the_gauges() {
    at_1_and_4_shards(|broker| {
        let _subscribers = [(); 4].map(|()| broker.subscriber(&["a"]));
        let mut client = broker.connect();
        client.converse(&[("CONFIG RESETSTAT\r\nPUBLISH a x", "+OK|:4|")]);
        let info = client.ask("INFO all");
        assert!(!info.contains("cmdstat_subscribe"), "{info}");
        assert_eq!(part(field(&info, "cmdstat_publish"), "calls"), 1);
        assert_eq!(figure(&info, "total_connections_received"), 0);
        assert_eq!(figure(&info, "connected_clients"), 5);
    });
}

#[test]
fn patterns_and_subscribers_say_who_would_receive_a_channel() {
    at_1_and_4_shards(|broker| {
        let mut clients = [(); 4].map(|()| broker.connect());
        let mut receivers = String::from("*3|");
        let subscriptions = [
            ("subscribe", "news"),
            ("psubscribe", "n*"),
            ("psubscribe", "n*"),
            ("psubscribe", "x*"),
        ];
        for (client, (verb, name)) in clients.iter_mut().zip(subscriptions) {
            let (id, address) = (client.id(), client.address());
            client.ask("CLIENT SETNAME me");
            client.ask(&format!("{verb} {name}"));
            if name != "x*" {
                let [address, verb, name] =
                    [&address, verb, name].map(|word| format!("${}|{word}", word.len()));
                receivers += &format!(
                    "*12|$2|id|:{id}|$4|addr|{address}|$4|name|$2|me|\
                     $3|via|{verb}|$12|subscription|{name}|$7|backlog|:0|"
                );
            }
        }
        let mut operator = broker.connect();
        assert!(operator.ask("PUBSUB PATTERNS").starts_with("*4\r\n"));
        operator.converse(&[
            ("PUBSUB PATTERNS n?", "*2|$2|n*|:2|"),
            ("PUBSUB SUBSCRIBERS news", &receivers),
            ("PUBSUB SUBSCRIBERS other", "*0|"),
        ]);
    });
}

#[test]
fn top_ranks_all_channels_by_recent_messages_and_then_by_bytes() {
    at_1_and_4_shards(|broker| {
        let [mut client, mut patterns] = [(); 2].map(|()| broker.connect());
        client.ask("PUBLISH c early");
        let _subscriber = broker.subscriber(&["a", "b", "c", "d"]);
        patterns.ask("PSUBSCRIBE p*");
        let long = "n".repeat(300);
        let counts = [
            ("c", "x", 2),
            ("a", "x", 1),
            ("d", "xyz", 1),
            ("p1", "x", 6),
            (&long, "x", 5),
        ];
        for (channel, payload, count) in counts {
            (0..count).for_each(|_| _ = client.ask(&format!("PUBLISH {channel} {payload}")));
        }
        client.ask("SPUBLISH p1 xy");
        let ranks = [
            "p1 0 6 6 1 6 0",
            &format!("{}... (44 more bytes) 0 5 5 0 5 0", &long[..256]),
            "c 1 2 2 1 3 0",
            "d 1 1 3 1 1 0",
            "0 1 2 0 1 0 p1",
            "a 1 1 1 1 1 0",
            "b 1 0 0 1 0 0",
        ];
        let fields = "channel subscribers messages bytes receivers recent estimated shardchannel";
        for (count, listed) in [("", 7), ("9223372036854775807", 7), ("2", 2), ("0", 0)] {
            let request = format!("PUBSUB TOP {count}");
            assert_eq!(rows(&mut client, &request, fields), ranks[..listed]);
        }
        client.converse(&[(
            "PUBSUB TOP -1",
            "-ERR value is not an integer or out of range|",
        )]);
    });
}
