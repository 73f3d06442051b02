//! Watches: long listings, acks and rights. `random` checks their events against the model.

use std::collections::BTreeSet;

use crate::common::array;
use crate::groups::{load_users, with_users};
use crate::seeds::for_each_seed;
use crate::stage::{KIB, Stage};

const WATCH: &str = "rooms.*[]watch";

fn event(channel: &str, payload: &str) -> String {
    String::from_utf8(array(&["pmessage", WATCH, channel, payload])).unwrap()
}

fn change(verb: &str, rooms: impl Iterator<Item = usize>) -> Vec<u8> {
    let names = rooms.map(|it| format!("rooms.{it}"));
    array(&Vec::from_iter([verb.into()].into_iter().chain(names)))
}

/// The channels that have a subscriber, after one reset and events that each change something.
fn replay(output: &str) -> BTreeSet<usize> {
    let (_, events) = output.split_once(&event(WATCH, "reset")).unwrap();
    let mut rooms = BTreeSet::new();
    for frame in Vec::from_iter(events.lines()).chunks(9) {
        let room = frame[6].strip_prefix("rooms.").unwrap().parse().unwrap();
        match frame[8] {
            "1" => assert!(rooms.insert(room)),
            payload => assert!(payload == "0" && rooms.remove(&room)),
        }
    }
    rooms
}

#[test]
fn a_watcher_gets_its_acks_a_listing_and_changes_but_no_publishes() {
    for_each_seed(20, |rng| {
        let mut stage = Stage::new(rng, "");
        let [first, second] = [(); 2].map(|()| stage.subscriber("rooms.1 other"));
        stage.pattern_subscriber("rooms.2*");
        let watcher = stage.client();
        let listing = event(WATCH, "reset") + &event("rooms.1", "1");
        for _ in 0..2 {
            let output = stage.ask(watcher, format!("PSUBSCRIBE {WATCH} last\r\n"));
            assert!(
                output.ends_with(&format!("last\r\n:2\r\n{listing}")),
                "{output}"
            );
        }
        assert_eq!(stage.command("PUBLISH rooms.1 x"), ":2\r\n");
        assert_eq!(stage.command("PUBSUB SUBSCRIBERS rooms.9"), "*0\r\n");
        assert_eq!(stage.figure("pubsub_watches"), 1);
        stage.ask(first, "UNSUBSCRIBE\r\nSSUBSCRIBE rooms.3\r\n");
        assert_eq!(stage.output(watcher), "");
        stage.ask(second, "QUIT\r\n");
        assert_eq!(stage.output(watcher), event("rooms.1", "0"));
        let output = stage.ask(watcher, "SUBSCRIBE rooms.4 rooms.5\r\n");
        let events = event("rooms.4", "1") + &event("rooms.5", "1");
        assert!(output.ends_with(&format!(":4\r\n{events}")), "{output}");
        stage.rig.shut_down();
    });
}

#[test]
fn the_listing_follows_the_last_ack_of_a_command_that_runs_in_slices() {
    for_each_seed(3, |rng| {
        let mut stage = Stage::new(rng, "");
        let watcher = stage.client();
        let words = [vec!["PSUBSCRIBE", WATCH], vec!["other"; 25_000]].concat();
        let output = stage.ask(watcher, array(&words));
        assert!(output.ends_with(&event(WATCH, "reset")));
        stage.rig.shut_down();
    });
}

#[test]
fn a_long_listing_waits_for_its_socket_and_stays_exact_while_channels_change() {
    const ROOMS: usize = 30_000;
    for_each_seed(4, |rng| {
        let mut stage = Stage::new(rng, "");
        let (member, watcher) = (stage.client(), stage.client());
        stage.ask(member, change("SUBSCRIBE", 0..ROOMS));
        let mut rooms = BTreeSet::from_iter(0..ROOMS);
        stage.rig.wire(watcher).resize_window(KIB);
        stage.rig.stop_reading(watcher);
        let mut output = stage.ask(watcher, format!("PSUBSCRIBE {WATCH}\r\n"));
        let clients = stage.command("CLIENT LIST");
        let backlogs = clients.split(' ').filter_map(|it| it.strip_prefix("omem="));
        let backlog_bytes: usize = backlogs.map(|it| it.parse::<usize>().unwrap()).sum();
        assert!((1..1500 * KIB).contains(&backlog_bytes), "{backlog_bytes}");

        for window in 1..=40 {
            let [joined, left] = [(); 2].map(|()| [(); 50].map(|()| rng.usize(..2 * ROOMS)));
            rooms.extend(joined);
            rooms.retain(|room| !left.contains(room));
            let mut wire = stage.rig.wire(member);
            wire.send(&change("SUBSCRIBE", joined.into_iter()));
            wire.send(&change("UNSUBSCRIBE", left.into_iter()));
            drop(wire);
            stage.rig.wire(watcher).resize_window(window * 50 * KIB);
            (0..rng.usize(..400)).for_each(|_| stage.rig.step());
            stage.rig.move_a_connection();
        }
        output += &stage.resume(watcher);
        assert!(replay(&output) == rooms);
        stage.rig.shut_down();
    });
}

#[test]
fn a_client_with_many_watches_does_not_hold_up_the_listing_of_another() {
    for_each_seed(10, |rng| {
        let mut stage = Stage::new(rng, "");
        let [greedy, watcher] = [(); 2].map(|()| stage.client());
        let watches = (0..500).map(|it| format!("other.{it}.*[]watch"));
        let words = Vec::from_iter(["PSUBSCRIBE".into()].into_iter().chain(watches));
        stage.rig.wire(greedy).send(&array(&words));
        let resets = |stage: &Stage, client| {
            String::from_utf8_lossy(&stage.rig.wire(client).output)
                .matches("reset")
                .count()
        };
        while resets(&stage, greedy) == 0 {
            stage.rig.step();
        }
        stage.rig.wire(watcher).send(&array(&["PSUBSCRIBE", WATCH]));
        while resets(&stage, watcher) == 0 {
            stage.rig.step();
        }
        assert!(resets(&stage, greedy) < 400);
        stage.rig.shut_down();
    });
}

#[test]
fn a_connection_can_move_while_a_slice_of_a_listing_fills_the_room_for_output() {
    for_each_seed(20, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 1mb");
        let (member, watcher) = (stage.client(), stage.client());
        for first in (0..20_000).step_by(1000) {
            stage.ask(member, change("SUBSCRIBE", first..first + 1000));
        }
        _ = [(); 8].map(|()| stage.subscriber("other"));
        stage.rig.wire(watcher).send(&array(&["PSUBSCRIBE", WATCH]));
        for _ in 0..200 {
            (0..rng.usize(..10)).for_each(|_| stage.rig.step());
            stage.rig.move_a_connection();
        }
        assert!(replay(&stage.resume(watcher)).into_iter().eq(0..20_000));
        stage.rig.shut_down();
    });
}

#[test]
fn a_watch_needs_the_right_to_list_channels_also_at_a_reload() {
    for_each_seed(3, |rng| {
        let user = |name, rest| format!("user {name} on nopass &rooms.* +@all {rest}\n");
        let (mut stage, file) = with_users(rng, &(user("a", "") + &user("b", "-pubsub|channels")));
        let mut subscribe = |user, pattern| {
            let client = stage.client();
            (
                client,
                stage.ask(client, format!("AUTH {user} p\r\nPSUBSCRIBE {pattern}\r\n")),
            )
        };
        assert!(
            subscribe("b", WATCH)
                .1
                .contains("to run the 'pubsub|channels' command")
        );
        assert!(subscribe("a", "*[]watch").1.contains("-NOPERM"));
        let clients = [WATCH, "rooms.*"].map(|pattern| subscribe("a", pattern).0);
        assert_eq!(clients.map(|it| stage.is_closed(it)), [false; 2]);
        load_users(&mut stage, &file, &user("a", "-pubsub|channels"));
        assert_eq!(clients.map(|it| stage.is_closed(it)), [true, false]);
        stage.rig.shut_down();
    });
}
