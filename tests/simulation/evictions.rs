//! Each rule by which the broker gives up on a client, and whom it spares.

use crate::common::array;
use crate::seeds::{for_each_seed, pick};
use crate::stage::{KIB, Stage};

const SEEDS: u64 = 12;

/// A PUBLISH with only `bytes` of its payload.
fn partial_request(bytes: usize, payload_bytes: usize) -> String {
    format!(
        "*3\r\n$7\r\nPUBLISH\r\n$1\r\nc\r\n${payload_bytes}\r\n{}",
        "x".repeat(bytes)
    )
}

#[test]
fn the_budget_evicts_whoever_is_furthest_behind_and_not_whoever_fills_it() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 2mb");
        let [far, near] = ["far", "near"].map(|channel| stage.stalled(channel));
        let healthy = stage.subscriber("far near");
        let first = stage.publish("far", 1536 * KIB);
        assert!(!stage.is_closed(far));
        let second = stage.publish("near", 1024 * KIB);
        assert!(stage.is_closed(far));
        assert!(stage.resume(near) == second);
        assert!(stage.output(healthy) == first + &second);
        assert_eq!(stage.evictions(), [1, 0, 0]);
        stage.rig.shut_down();
    });
}

#[test]
fn a_client_with_no_evict_goes_last_but_does_go() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 1mb");
        let (protected, near) = (stage.client(), stage.stalled("near"));
        stage.ask(protected, "CLIENT NO-EVICT ON\r\nSUBSCRIBE far\r\n");
        stage.rig.wire(protected).resize_window(0);
        // Requests this small are not charged, so the publisher is no candidate itself.
        let mut publish = |channel: &str, messages| {
            for _ in 0..messages {
                let request = format!("PUBLISH {channel} {}", "x".repeat(3 * KIB));
                assert!(stage.command(&request).starts_with(':'));
            }
            [near, protected].map(|client| stage.is_closed(client))
        };
        assert_eq!(publish("far", 220), [false, false]);
        assert_eq!(publish("near", 180), [true, false]);
        assert_eq!(publish("far", 180), [true, true]);
        stage.rig.shut_down();
    });
}

#[test]
fn a_monitor_may_be_idle_but_is_evicted_like_any_slow_consumer() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 1mb");
        let monitor = stage.client();
        stage.ask(monitor, "MONITOR\r\n");
        stage.command("CONFIG SET timeout 1");
        stage.rig.wait(3);
        assert!(!stage.is_closed(monitor));
        stage.rig.wire(monitor).resize_window(0);
        let publisher = stage.client();
        let requests = array(&["PUBLISH", "a", &"x".repeat(4 * KIB)]).repeat(400);
        assert_eq!(stage.ask(publisher, requests), ":0\r\n".repeat(400));
        assert!(stage.is_closed(monitor));
        stage.rig.shut_down();
    });
}

#[test]
fn a_backlog_that_many_share_counts_once() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 2mb");
        let crowd = [(); 20].map(|()| stage.stalled("news"));
        let stream = stage.publish("news", 1024 * KIB);
        stage.rig.wait(1);
        assert_eq!(stage.evictions(), [0, 0, 0]);
        let used_bytes = stage.figure("client_budget_used");
        assert!(
            (stream.len()..2 * stream.len()).contains(&used_bytes),
            "{used_bytes}"
        );
        for client in crowd {
            assert!(stage.resume(client) == stream);
        }
        stage.rig.wait(1);
        assert_eq!(stage.figure("client_budget_used"), 0);
        stage.rig.shut_down();
    });
}

#[test]
fn partial_requests_and_queued_transactions_draw_on_the_budget() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 2mb");
        let (hoarder, behind) = (stage.client(), stage.stalled("news"));
        if rng.bool() {
            stage.ask(hoarder, partial_request(1536 * KIB, 1600 * KIB));
        } else {
            stage.ask(hoarder, "MULTI\r\n");
            stage.ask(
                hoarder,
                array(&["PUBLISH", "news", &"x".repeat(16 * KIB)]).repeat(96),
            );
        }
        assert!(!stage.is_closed(hoarder));
        let stream = stage.publish("news", 1024 * KIB);
        assert!(stage.is_closed(hoarder));
        assert!(stage.resume(behind) == stream);
        assert_eq!(stage.evictions(), [1, 0, 0]);
        stage.rig.shut_down();
    });
}

#[test]
fn the_budget_holds_however_slowly_it_fills() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 1mb");
        let hoarder = stage.client();
        stage.ask(hoarder, partial_request(0, 8_000_000));
        for _ in 0..80 {
            stage.ask(hoarder, "x".repeat(16 * KIB));
            stage.rig.wait(1);
        }
        assert!(stage.is_closed(hoarder));
        stage.rig.shut_down();
    });
}

#[test]
fn lowering_the_budget_evicts_only_as_many_as_it_must() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "");
        let [far, near] = ["far", "near"].map(|channel| stage.stalled(channel));
        stage.publish("far", 1024 * KIB);
        let stream = stage.publish("near", 512 * KIB);
        assert_eq!(stage.command("CONFIG SET maxmemory-clients 1mb"), "+OK\r\n");
        assert!(stage.is_closed(far));
        assert!(stage.resume(near) == stream);
        stage.rig.shut_down();
    });
}

#[test]
fn a_burst_larger_than_the_budget_evicts_no_subscriber_whose_socket_takes_it() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 1mb");
        let healthy = stage.subscriber("news");
        let payload = "x".repeat(4 * KIB);
        stage.ask(
            stage.operator,
            array(&["PUBLISH", "news", &payload]).repeat(2000),
        );
        assert_eq!(stage.evictions(), [0, 0, 0]);
        let stream = array(&["message", "news", &payload]).repeat(2000);
        assert!(stage.output(healthy).as_bytes() == stream);
        stage.rig.shut_down();
    });
}

#[test]
fn stalled_clients_go_before_a_larger_one_that_moves() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 4mb");
        let mut stalled = Vec::new();
        for number in 0..20 {
            if rng.bool() {
                stalled.push(stage.stalled(&format!("user:{number}")));
                stage.publish(&format!("user:{number}"), 160 * KIB);
            } else {
                stalled.push(stage.client());
                stage.ask(stalled[number], partial_request(150 * KIB, 160 * KIB));
            }
        }
        stage.rig.wait(1);
        let (reader, payload) = (stage.subscriber("report"), "x".repeat(2048 * KIB));
        stage.rig.wire(reader).resize_window(50 * KIB);
        assert_eq!(
            stage.ask(stage.operator, array(&["PUBLISH", "report", &payload])),
            ":1\r\n"
        );
        assert!(stage.output(reader).as_bytes() == array(&["message", "report", &payload]));
        let evicted = stalled
            .iter()
            .filter(|&&client| stage.is_closed(client))
            .count();
        assert!((6..16).contains(&evicted), "{evicted}");
        stage.command("CLIENT KILL SKIPME yes");
        stage.rig.shut_down();
    });
}

#[test]
fn a_reader_whose_progress_shows_only_now_and_then_is_not_taken_for_stalled() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 2mb");
        let [slow, stalled] = ["slow", "stalled"].map(|channel| stage.stalled(channel));
        stage.rig.wire(slow).resize_window(10);
        stage.rig.stop_reading(slow);
        stage.publish("slow", 1024 * KIB);
        stage.rig.wait(6);
        stage.rig.wire(slow).consume(10);
        stage.rig.settle();
        stage.rig.wait(4);
        stage.publish("stalled", 16 * KIB);
        stage.rig.wait(1);
        stage.publish("stalled", 1008 * KIB);
        assert_eq!(
            [slow, stalled].map(|client| stage.is_closed(client)),
            [false, true]
        );
    });
}

#[test]
fn nobody_goes_for_a_request_that_cannot_fit_or_for_a_short_listing() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 1536kb");
        let (paused, greedy) = (stage.stalled("news"), stage.client());
        stage.subscriber(&String::from_iter((0..2000).map(|n| format!("{n} "))));
        let stream = stage.publish("news", 400 * KIB);
        stage.rig.wait(1);
        stage.ask(greedy, partial_request(1100 * KIB, 8_000_000));
        assert!(stage.is_closed(greedy));
        let more = stage.publish("news", 900 * KIB);
        assert_eq!(stage.command("PUBSUB CHANNELS none"), "*0\r\n");
        assert!(stage.resume(paused) == stream + &more);
        stage.rig.shut_down();
    });
}

#[test]
fn a_message_counts_once_however_many_subscriptions_of_a_client_it_matches() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 2mb");
        let (client, payload) = (stage.subscriber("a.b"), "x".repeat(1500 * KIB));
        stage.ask(client, "PSUBSCRIBE a.* *.b\r\n");
        stage.rig.wire(client).resize_window(0);
        stage.ask(stage.operator, array(&["PUBLISH", "a.b", &payload]));
        stage.rig.wait(1);
        assert_eq!(stage.resume(client).matches(&payload).count(), 3);
        stage.rig.shut_down();
    });
}

#[test]
fn a_paused_subscriber_stays_but_a_closed_one_must_read_once_a_minute() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "");
        let [paused, quitter, slow] = [(); 3].map(|()| stage.stalled("news"));
        stage.rig.wire(slow).resize_window(10);
        stage.rig.stop_reading(slow);
        let stream = stage.publish("news", 16 * KIB);
        for client in [quitter, slow] {
            stage.ask(client, "QUIT\r\n");
        }
        stage.rig.wait(40);
        stage.rig.wire(slow).consume(1);
        stage.rig.wait(19);
        assert_eq!(stage.evictions(), [0, 0, 0]);
        stage.rig.wait(2);
        let closed = [paused, quitter, slow].map(|client| stage.is_closed(client));
        assert_eq!(closed, [false, true, false]);
        stage.rig.wait(41);
        assert_eq!(stage.evictions(), [0, 0, 2]);
        assert!(stage.resume(paused) == stream);
        stage.rig.shut_down();
    });
}

#[test]
fn a_hard_limit_binds_only_its_own_class() {
    for_each_seed(SEEDS, |rng| {
        let class = pick(rng, &["normal", "pubsub"]);
        let mut stage = Stage::new(
            rng,
            &format!("client-output-buffer-limit '{class} 100kb 0 0'"),
        );
        let (subscriber, normal) = (stage.stalled("news"), stage.client());
        stage.rig.wire(normal).resize_window(0);
        stage.publish("news", 112 * KIB);
        stage.ask(normal, array(&["ECHO", &"x".repeat(KIB)]).repeat(112));
        assert_eq!(stage.is_closed(subscriber), class == "pubsub");
        assert_eq!(stage.is_closed(normal), class == "normal");
        assert_eq!(stage.evictions(), [0, 1, 0]);
        stage.resume(subscriber);
        stage.resume(normal);
        stage.rig.shut_down();
    });
}

#[test]
fn a_soft_limit_forgives_bursts_far_apart_but_not_a_lasting_backlog() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "client-output-buffer-limit 'pubsub 0 64kb 5'");
        let subscriber = stage.stalled("news");
        for _ in 0..3 {
            let stream = stage.publish("news", 128 * KIB);
            stage.rig.wait(4);
            assert!(stage.resume(subscriber) == stream);
            stage.rig.wait(pick(rng, &[0, 10]));
            stage.rig.wire(subscriber).resize_window(0);
        }
        stage.publish("news", 32 * KIB);
        stage.rig.wait(20);
        stage.publish("news", 96 * KIB);
        stage.rig.wait(5);
        assert!(!stage.is_closed(subscriber));
        stage.rig.wait(2);
        assert!(stage.is_closed(subscriber));
        assert_eq!(stage.evictions(), [0, 1, 0]);
        stage.rig.shut_down();
    });
}

#[test]
fn timeout_closes_the_idle_and_spares_subscribers_and_the_active() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "timeout 10");
        let clients = [(); 5].map(|()| stage.client());
        let [idle, active, subscribers @ ..] = clients;
        for (client, prefix) in subscribers.into_iter().zip(["", "P", "S"]) {
            stage.ask(client, format!("{prefix}SUBSCRIBE news\r\n"));
        }
        stage.rig.wait(9);
        assert!(!stage.is_closed(idle));
        assert_eq!(stage.ask(active, "PING\r\n"), "+PONG\r\n");
        stage.rig.wait(9);
        let closed = clients.map(|client| stage.is_closed(client));
        assert_eq!(closed, [true, false, false, false, false]);
        stage.rig.shut_down();
    });
}

#[test]
fn timeout_spares_a_client_that_is_still_sending_a_large_request() {
    for_each_seed(SEEDS, |rng| {
        let mut stage = Stage::new(rng, "timeout 10");
        let (sender, mut replies) = (stage.client(), String::new());
        for piece in array(&["PUBLISH", "news", &"x".repeat(1024 * KIB)]).chunks(50 * KIB) {
            stage.rig.wait(1);
            replies += &stage.ask(sender, piece);
        }
        assert_eq!(replies, ":0\r\n");
        stage.rig.shut_down();
    });
}
