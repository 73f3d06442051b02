//! The tools that say what is going on: MONITOR, SLOWLOG, ACL LOG, the rankings and the log's lines.

use std::collections::HashMap;

use redis::FromRedisValue;

use crate::broker::{Broker, at_1_and_4_shards, at_1_and_4_shards_with, eventually};
use crate::common::array;
use crate::raw::Raw;

const USERS: [&str; 7] = [
    "--user", "feed", "on", ">secret", "&news", "+publish", "+multi",
];

fn parsed<T: FromRedisValue>(client: &mut Raw, request: &str) -> T {
    let value = redis::parse_redis_value(client.ask(request).as_bytes()).unwrap();
    redis::from_redis_value(value).unwrap()
}

/// Some fields of each map in a listing, with spaces between them.
pub fn rows(client: &mut Raw, request: &str, fields: &str) -> Vec<String> {
    let maps: Vec<HashMap<String, String>> = parsed(client, request);
    let row = |map: &HashMap<_, String>| {
        Vec::from_iter(fields.split(' ').filter_map(|name| map.get(name).cloned())).join(" ")
    };
    maps.iter().map(row).collect()
}

/// A monitor's next line, without its time.
fn next_line(monitor: &mut Raw) -> String {
    let line = String::from_utf8(monitor.value()).unwrap();
    let (time, rest) = line.trim_end().split_once(' ').unwrap();
    assert!(time[1..].parse::<f64>().unwrap() > 1e9, "{line}");
    rest.into()
}

#[test]
fn monitors_see_every_command_in_order_and_no_password() {
    at_1_and_4_shards_with(&USERS, |broker| {
        let [mut first, mut second, mut client] = [(); 3].map(|()| broker.connect());
        first.converse(&[("MONITOR", "+OK|")]);
        second.converse(&[("MONITOR", "+OK|")]);
        client.send(array(&["PUBLISH", "a", "it's \"\r\n\x07é"]).repeat(2));
        client.expect(":0\r\n:0\r\n");
        client.send(
            "CONFIG SET timeout 0\r\nMULTI\r\nECHO redis://u:secret@host\r\nEXEC\r\n\
             CLIENT REPLY OFF\r\nSELECT 0\r\nHELLO 3 AUTH feed secret\r\nAUTH feed secret\r\n",
        );
        for words in [
            r#""PUBLISH" "a" "it's \"\r\n\a\xc3\xa9""#,
            r#""PUBLISH" "a" "it's \"\r\n\a\xc3\xa9""#,
            r#""MULTI""#,
            r#""ECHO" "redis://(redacted)@host""#,
            r#""EXEC""#,
            r#""CLIENT" "REPLY" "OFF""#,
            r#""SELECT" "0""#,
            r#""HELLO" "3" "(redacted)" "(redacted)" "(redacted)""#,
            r#""AUTH" "(redacted)" "(redacted)""#,
        ] {
            let line = format!("[0 {}] {words}", client.address());
            assert_eq!(next_line(&mut first), line);
            assert_eq!(next_line(&mut second), line);
        }
        first.converse(&[("RESET", "+RESET|"), ("PING", "+PONG|"), ("DBSIZE", ":0|")]);
        assert!(next_line(&mut second).ends_with(r#""RESET""#));
        let mut feed = broker.connect();
        feed.ask("AUTH feed secret");
        assert!(feed.ask("MONITOR").starts_with("-NOPERM"));
    });
}

#[test]
fn the_slow_log_keeps_the_latest_commands_without_their_passwords() {
    type Entry = (u64, u64, u64, Vec<String>, String, String);
    at_1_and_4_shards_with(&["--slowlog-log-slower-than", "-1"], |broker| {
        let [mut client, mut operator] = [(); 2].map(|()| broker.connect());
        client.converse(&[("CLIENT SETNAME me", "+OK|"), ("SLOWLOG LEN", ":0|")]);
        operator.ask("CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 4");
        client.ask("PING");
        client.send(array(&["PUBLISH", "a", &"x".repeat(130)]));
        client.expect(":0\r\n");
        client.ask("AUTH secret");
        client.ask("CONFIG SET requirepass secret x");
        client.ask(&format!("PUBSUB NUMSUB{}", " a".repeat(40)));
        let entries: Vec<Entry> = parsed(&mut operator, "SLOWLOG GET -1");
        assert_eq!(
            Vec::from_iter(entries.iter().map(|entry| entry.3.join(" "))),
            [
                &format!("PUBSUB NUMSUB{} ... (11 more arguments)", " a".repeat(29)),
                "CONFIG SET requirepass (redacted) (redacted)",
                "AUTH (redacted)",
                &format!("publish a {}... (2 more bytes)", "x".repeat(128)),
            ]
        );
        let (id, time, _, _, address, name) = &entries[0];
        assert_eq!(
            (*id, address, &**name),
            (entries[3].0 + 3, &client.address(), "me")
        );
        assert!(*time > 1_000_000_000);
        operator.converse(&[
            ("CONFIG SET slowlog-log-slower-than 1000000000", "+OK|"),
            ("SLOWLOG LEN", ":4|"),
            ("SLOWLOG RESET", "+OK|"),
            ("SLOWLOG GET", "*0|"),
            (
                "SLOWLOG GET -2",
                "-ERR count should be greater than or equal to -1|",
            ),
        ]);
    });
}

#[test]
fn agents_get_answers_about_latency_memory_and_errors() {
    at_1_and_4_shards(|broker| {
        let [mut agent, mut other] = [(); 2].map(|()| broker.connect());
        agent.converse(&[
            ("LATENCY LATEST", "*0|"),
            ("LATENCY HISTOGRAM", "*0|"),
            ("LATENCY HISTORY command", "*0|"),
            ("LATENCY RESET", ":0|"),
            (
                "CONFIG GET slowlog-max-len",
                "*2|$15|slowlog-max-len|$3|128|",
            ),
        ]);
        agent.ask("NONSENSE");
        other.ask("NONSENSE");
        other.ask("HELLO 4");
        let info: redis::InfoDict = parsed(&mut agent, "INFO");
        let figure = |name| info.get::<f64>(name).unwrap();
        let ratio = figure("used_memory_rss") / figure("used_memory");
        assert!((figure("mem_fragmentation_ratio") - ratio).abs() < 0.01);
        assert_eq!(
            parsed::<String>(&mut agent, "INFO errorstats"),
            "# Errorstats\r\nerrorstat_ERR:count=2\r\nerrorstat_NOPROTO:count=1\r\n"
        );
    });
}

#[test]
fn options_about_keys_are_checked_and_remembered_until_reset() {
    let broker = Broker::start(1);
    let mut client = broker.connect();
    client.converse(&[
        ("CLIENT GETREDIR", ":-1|"),
        (
            "CLIENT TRACKING ON PREFIX a",
            "-ERR PREFIX option requires BCAST mode to be enabled|",
        ),
        ("CLIENT TRACKING ON OPTIN REDIRECT 1", "+OK|"),
        ("CLIENT CACHING YES", "+OK|"),
        (
            "CLIENT TRACKINGINFO",
            "*6|$5|flags|*3|$2|on|$5|optin|$11|caching-yes|$8|redirect|:1|$8|prefixes|*0|",
        ),
        ("PING", "+PONG|"),
        (
            "CLIENT TRACKINGINFO",
            "*6|$5|flags|*2|$2|on|$5|optin|$8|redirect|:1|$8|prefixes|*0|",
        ),
        ("CLIENT TRACKING OFF", "+OK|"),
        ("CLIENT TRACKING ON BCAST PREFIX b PREFIX a", "+OK|"),
        (
            &format!("CLIENT TRACKING ON BCAST PREFIX {}", "x".repeat(16 << 10)),
            "-ERR a connection's prefixes can take at most 16 KiB|",
        ),
        (
            "CLIENT TRACKINGINFO",
            "*6|$5|flags|*2|$2|on|$5|bcast|$8|redirect|:0|$8|prefixes|*2|$1|a|$1|b|",
        ),
        ("CLIENT NO-TOUCH maybe", "-ERR syntax error|"),
        ("CLIENT NO-TOUCH ON", "+OK|"),
        ("CLIENT NO-EVICT ON", "+OK|"),
        ("CLIENT CAPA redirect", "+OK|"),
    ]);
    assert!(client.ask("CLIENT INFO").contains(" flags=tBeT "));
    assert_eq!(client.figure("tracking_clients"), 1);
    client.ask("RESET");
    assert!(client.ask("CLIENT INFO").contains(" flags=N "));
    assert_eq!(client.figure("tracking_clients"), 0);
}

#[test]
fn refusals_are_grouped_in_the_acl_log_and_rate_limited_in_the_log() {
    at_1_and_4_shards_with(&USERS, |broker| {
        let [mut client, mut operator] = [(); 2].map(|()| broker.connect());
        for request in [
            "AUTH secret feed",
            "AUTH feed secret",
            "PUBLISH other x",
            "MULTI",
        ] {
            client.ask(request);
        }
        client.send("PING\r\n".repeat(100));
        (0..100).for_each(|_| _ = client.value());
        assert_eq!(
            rows(
                &mut operator,
                "ACL LOG",
                "entry-id count reason context object username"
            ),
            [
                "2 100 command multi ping feed",
                "1 1 channel toplevel other feed",
                "0 1 auth toplevel AUTH secret",
            ]
        );
        let address = client.address();
        let clients = rows(&mut operator, "ACL LOG 1", "client-info");
        assert!(clients.len() == 1 && clients[0].contains(&address));
        operator.converse(&[("ACL LOG RESET", "+OK|"), ("ACL LOG", "*0|")]);
        let mut log = broker.stop();
        assert!(!log.iter().any(|line| line.contains("secret")), "{log:?}");
        log.retain(|line| line.contains(&address));
        assert_eq!(log.len(), 10, "{log:?}");
        assert!(log[0].contains("a login has failed"));
        assert!(log[1].contains(r#"refused the channel "other""#));
        assert!(log[2].contains("refused the command ping") && log[2].ends_with(r#"user="feed""#));
    });
}

#[test]
fn unknown_commands_are_logged_once_each_but_probes_are_not() {
    let broker = Broker::start(4);
    let [mut prober, mut client] = [(); 2].map(|()| broker.connect());
    prober.ask("SENTINEL MASTERS");
    prober.ask("GET __Booksleeve_TieBreak");
    prober.ask("SET 0123456789abcdef replica-read-only PX 1 NX");
    prober.ask(r#"EVAL "redis.pcall('GET', KEYS[1]) redis.pcall('GET', KEYS[2])" 2 test1 test2"#);
    client.ask("get secret");
    prober.ask("GET a");
    (0..300).for_each(|number| _ = client.ask(&format!("X{number}")));
    let mut log = broker.stop();
    assert!(!log.iter().any(|line| line.contains("secret")));
    log.retain(|line| line.contains("sent an unknown command"));
    assert_eq!(log.len(), 256);
    assert!(log.iter().all(|line| line.contains(&client.address())));
    assert!(log[0].contains(r#"command="GET""#), "{}", log[0]);
}

#[test]
fn connects_and_disconnects_are_logged_at_verbose() {
    let broker = Broker::start(1);
    broker.connect().ask("CONFIG SET loglevel verbose");
    let mut client = broker.connect();
    client.ask("CLIENT SETNAME me");
    client.ask("QUIT");
    let address = client.address();
    assert!(broker.log_line_with("has connected").ends_with(&address));
    let line = broker.log_line_with(r#"name="me""#);
    assert!(line.contains("has disconnected") && line.contains(&address));
}

#[test]
fn slowest_lists_the_subscribers_that_are_behind_with_the_worst_first() {
    at_1_and_4_shards(|broker| {
        let [near, far, _idle] = [&["a"][..], &["a", "b"], &["c"]].map(|it| broker.subscriber(it));
        let mut operator = broker.connect();
        operator.converse(&[("PUBSUB SLOWEST", "*0|")]);
        operator.publish_megabytes("a", 16);
        operator.publish_megabytes("b", 8);
        let expected = [far.address() + " 2", near.address() + " 1"];
        eventually(|| rows(&mut operator, "PUBSUB SLOWEST", "addr subscriptions") == expected);
        assert_eq!(
            rows(&mut operator, "PUBSUB SLOWEST 1", "addr"),
            [far.address()]
        );
    });
}

#[test]
fn a_reload_disconnects_a_monitor_that_has_lost_the_right() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "user default on nopass +@all").unwrap();
    let broker = Broker::start_with(|command| _ = command.arg("--aclfile").arg(file.path()));
    let [mut monitor, mut operator] = [(); 2].map(|()| broker.connect());
    monitor.converse(&[("MONITOR", "+OK|")]);
    std::fs::write(&file, "user default on nopass +@all -monitor").unwrap();
    operator.converse(&[("ACL LOAD", "+OK|"), ("PING", "+PONG|")]);
    assert_eq!(monitor.rest(), b"");
}

#[test]
fn the_slow_log_counts_the_work_that_a_listing_gives_the_shards() {
    let broker = Broker::start(1);
    let names = Vec::from_iter((0..20_000).map(|number| number.to_string()));
    let _subscriber = broker.subscriber(&Vec::from_iter(names.iter().map(String::as_str)));
    let mut operator = broker.connect();
    // No machine ranks a channel in 5 ns, so load can only make this more certain.
    operator.ask("CONFIG SET slowlog-log-slower-than 100");
    operator.ask("PUBSUB TOP 1");
    assert!(operator.ask("SLOWLOG GET 1").contains("TOP"));
}

#[test]
fn a_monitor_sees_exactly_the_commands_between_its_start_and_its_end() {
    let broker = Broker::start(1);
    let (mut other, mut monitor) = (broker.connect(), broker.connect());
    other.converse(&[("MONITOR", "+OK|")]);
    monitor.send("ECHO before\r\nMONITOR\r\nECHO within\r\nRESET\r\nECHO after\r\nQUIT\r\n");
    let output = String::from_utf8(monitor.rest()).unwrap();
    let shown = ["before", "within", "after"].map(|word| output.contains(&format!("\"{word}\"")));
    assert_eq!(shown, [false, true, false], "{output}");
}

#[test]
fn a_command_that_is_quoted_as_one_word_is_logged_without_its_arguments() {
    let broker = Broker::start(1);
    assert!(broker.connect().ask("'AUTH hunter2'").starts_with("-ERR"));
    let line = broker.log_line_with("unknown command");
    assert!(line.contains("command=\"AUTH\""), "{line}");
}
