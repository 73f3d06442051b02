//! Queue groups: even shares, backlogs, limits and rights. `random` checks them against the model.

use std::fs;

use corecast::config::Config;
use tempfile::NamedTempFile;

use crate::common::array;
use crate::rig::Client;
use crate::seeds::{for_each_seed, pick};
use crate::stage::{KIB, Stage};

const WORKERS: &str = "jobs.*[]group=workers";

fn publishes(channels: usize, numbers: impl Iterator<Item = usize>) -> Vec<u8> {
    let request = |it| {
        array(&[
            "PUBLISH",
            &format!("jobs.{}", it % channels),
            &format!("#{it}"),
        ])
    };
    numbers.flat_map(request).collect()
}

fn numbers(output: &str) -> Vec<usize> {
    let payloads = output.lines().filter_map(|line| line.strip_prefix('#'));
    payloads.map(|it| it.parse().unwrap()).collect()
}

fn assert_even_and_complete(stage: &Stage, members: &[Client], messages: usize) {
    let mut all = Vec::new();
    for &member in members {
        let share = numbers(&stage.output(member));
        assert!(share.is_sorted());
        assert_eq!(share.len(), messages / members.len());
        all.extend(share);
    }
    all.sort_unstable();
    assert!(all.into_iter().eq(0..messages));
}

#[test]
fn shares_are_even_for_one_pipeline_for_alternating_channels_and_for_single_publishes() {
    for_each_seed(30, |rng| {
        let mut stage = Stage::new(rng, "");
        let count = rng.usize(1..=9);
        let groups = [WORKERS, "jobs.*[]group=auditors"]
            .map(|group| Vec::from_iter((0..count).map(|_| stage.pattern_subscriber(group))));
        for (channels, each, at_once) in [(1, 200, 2000), (7, 40, 2000), (50, 1, 1), (5, 6, 4)] {
            let all = Vec::from_iter(0..count * each);
            for some in all.chunks(at_once) {
                let replies = stage.ask(stage.operator, publishes(channels, some.iter().copied()));
                assert_eq!(replies, ":2\r\n".repeat(some.len()));
            }
            for members in &groups {
                assert_even_and_complete(&stage, members, all.len());
            }
        }
        assert_eq!(stage.figure("pubsub_groups"), 2);
        stage.rig.shut_down();
    });
}

#[test]
fn a_member_with_a_backlog_is_passed_over_while_another_has_none() {
    for_each_seed(30, |rng| {
        let mut stage = Stage::new(rng, "");
        let [slow, first, second] = [(); 3].map(|()| stage.pattern_subscriber(WORKERS));
        let publish = |stage: &mut Stage, count| stage.ask(stage.operator, publishes(3, 0..count));
        stage.rig.wire(slow).resize_window(0);
        publish(&mut stage, 3);
        _ = [first, second].map(|it| stage.output(it));
        publish(&mut stage, 100);
        assert_even_and_complete(&stage, &[first, second], 100);

        _ = [first, second].map(|it| stage.rig.wire(it).resize_window(0));
        publish(&mut stage, 2);
        publish(&mut stage, 30);
        let backlogs = [slow, first, second].map(|it| numbers(&stage.resume(it)).len());
        assert_eq!(backlogs, [11; 3]);
        publish(&mut stage, 30);
        assert_even_and_complete(&stage, &[slow, first, second], 30);
        stage.rig.shut_down();
    });
}

#[test]
fn a_pipeline_that_outgrows_the_room_for_output_is_split_all_the_same() {
    for_each_seed(10, |rng| {
        let mut stage = Stage::new(rng, "maxmemory-clients 1mb");
        let members = [(); 4].map(|()| stage.pattern_subscriber(WORKERS));
        let padding = "x".repeat(pick(rng, &[KIB, 10 * KIB]));
        let request = |it| array(&["PUBLISH", "jobs.0", &format!("#{it}\r\n{padding}")]);
        stage.ask(stage.operator, Vec::from_iter((0..200).flat_map(request)));
        assert_even_and_complete(&stage, &members, 200);
        stage.rig.shut_down();
    });
}

#[test]
fn a_member_with_other_subscriptions_gets_a_pipeline_in_its_order() {
    for_each_seed(30, |rng| {
        let budget = pick(rng, &["", "maxmemory-clients 1mb"]);
        let mut stage = Stage::new(rng, budget);
        let others = ["jobs.*", "j*[]group=all", "jobs.* *.0 j*[]group=all"];
        let others = pick(rng, &others);
        let both = stage.pattern_subscriber(&format!("{WORKERS} {others}"));
        let (member, plain) = (
            stage.pattern_subscriber(WORKERS),
            stage.subscriber("jobs.0"),
        );
        stage.ask(stage.operator, publishes(1, 0..2000));
        let [both, member, plain] = [both, member, plain].map(|it| numbers(&stage.output(it)));
        assert!(both.is_sorted() && member.is_sorted());
        assert!(plain.into_iter().eq(0..2000));
        let mut all = [both, member].concat();
        all.sort_unstable();
        let copies = 1 + others.split(' ').count();
        assert!(
            all.into_iter()
                .eq((0..2000).flat_map(|it| vec![it; copies]))
        );
        stage.rig.shut_down();
    });
}

#[test]
fn a_member_gets_the_reply_to_each_publish_before_its_message() {
    for_each_seed(5, |rng| {
        let mut stage = Stage::new(rng, "");
        let member = stage.client();
        stage.ask(
            member,
            format!("HELLO 3\r\nPSUBSCRIBE {WORKERS} jobs.*\r\n"),
        );
        let output = stage.ask(member, publishes(1, 0..2));
        let lines = output.lines().filter(|it| it.starts_with([':', '#']));
        assert_eq!(Vec::from_iter(lines), [":2", "#0", "#0", ":2", "#1", "#1"]);
        stage.rig.shut_down();
    });
}

#[test]
fn a_bad_option_refuses_its_whole_command() {
    for_each_seed(1, |rng| {
        let mut stage = Stage::new(rng, "");
        for (pattern, reason) in [
            ("a[]group=", "'group' needs a name"),
            ("a[]group=b[]group=c", "takes one option"),
            ("a[]watch=1", "'watch' takes no value"),
            ("a[]last", "'last' is reserved"),
            ("a[]resume=b", "'resume' is reserved"),
        ] {
            let reply = stage.command(&format!("PSUBSCRIBE fine {pattern}"));
            assert!(reply.starts_with("-ERR not subscribed: "), "{reply}");
            assert!(reply.contains(reason), "{reply}");
        }
        assert_eq!(stage.command("PUBSUB NUMPAT"), ":0\r\n");
    });
}

#[test]
fn one_glob_has_a_limited_number_of_groups_and_draws_on_the_quota_of_patterns() {
    for_each_seed(2, |rng| {
        let mut stage = Stage::new(rng, "");
        let client = stage.client();
        let mut subscribe = |pattern: &str| stage.ask(client, format!("PSUBSCRIBE {pattern}\r\n"));
        let mut admitted = |pattern: &str| {
            let replies = (0..140).map(|it| subscribe(&pattern.replace('#', &it.to_string())));
            replies.filter(|it| it.starts_with('*')).count()
        };
        assert_eq!(admitted("a*[]group=#"), 128);
        assert_eq!(admitted("b*[X#][]group=g#"), 4 + 128);
        assert_eq!(admitted("c*[XY][]group=#"), 4);
        assert!(subscribe("a*[]group=more").contains("at most 128 groups"));
        stage.pattern_subscriber("a*[]group=7");
        stage.rig.shut_down();
    });
}

#[test]
fn the_listings_show_a_group_by_its_whole_pattern() {
    for_each_seed(5, |rng| {
        let mut stage = Stage::new(rng, "");
        _ = [(); 3].map(|()| stage.pattern_subscriber(WORKERS));
        let patterns = format!("*2\r\n$21\r\n{WORKERS}\r\n:3\r\n");
        assert_eq!(stage.command("PUBSUB PATTERNS"), patterns);
        for (channel, members) in [("jobs.1", 3), ("other", 0)] {
            let listing = stage.command(&format!("PUBSUB SUBSCRIBERS {channel}"));
            assert_eq!(listing.matches(WORKERS).count(), members);
        }
    });
}

/// A stage whose ACL file can be [loaded](load_users).
pub fn with_users(rng: &mut fastrand::Rng, users: &str) -> (Stage, NamedTempFile) {
    let (file, mut config) = (NamedTempFile::new().unwrap(), Config::default());
    config.access.aclfile = Some(file.path().into());
    let mut stage = Stage::with_config(rng, config);
    load_users(&mut stage, &file, users);
    (stage, file)
}

pub fn load_users(stage: &mut Stage, file: &NamedTempFile, users: &str) {
    fs::write(file, users).unwrap();
    stage.command("ACL LOAD");
    stage.rig.server.serve_acl_loads();
    stage.rig.settle();
    assert_eq!(stage.output(stage.operator), "+OK\r\n");
}

#[test]
fn the_glob_is_checked_against_the_rules_also_at_a_reload() {
    for_each_seed(3, |rng| {
        let (mut stage, file) = with_users(rng, "user u on nopass &jobs.* +@all");
        let globs = ["jobs.*", "jobs.eu", "jobs.e*", "*", "other"];
        let outcomes = globs.map(|glob| {
            let client = stage.client();
            let reply = stage.ask(
                client,
                format!("AUTH u p\r\nPSUBSCRIBE {glob}[]group=g\r\n"),
            );
            (client, reply.contains("-NOPERM"))
        });
        assert_eq!(outcomes.map(|it| it.1), [false, false, true, true, true]);
        load_users(&mut stage, &file, "user u on nopass &jobs.e* +@all");
        assert_eq!(
            [0, 1].map(|it| stage.is_closed(outcomes[it].0)),
            [true, false]
        );
        stage.rig.shut_down();
    });
}
