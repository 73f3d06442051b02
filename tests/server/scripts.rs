//! Scripts: their counts, their order and their limits. `tests/interop` compares replies with Redis's.

use crate::broker::{Broker, at_1_and_4_shards, at_1_and_4_shards_with};
use crate::common::array;
use crate::raw::{Raw, crlf};

const BROADCAST: &str = "for i = 2, #ARGV do redis.call('publish', ARGV[i], ARGV[1]) end";

fn eval(client: &mut Raw, script: &str) -> String {
    client.send(array(&["EVAL", script, "0"]));
    String::from_utf8_lossy(&client.value()).replace("\r\n", "|")
}

#[track_caller]
fn expect_error(client: &mut Raw, script: &str, text: &str) {
    let reply = eval(client, script);
    assert!(
        reply.starts_with("-ERR") && reply.contains(text),
        "{script}: {reply}"
    );
    assert_eq!(eval(client, "return 1"), ":1|");
}

#[test]
fn a_script_sees_true_counts_and_may_act_on_them() {
    at_1_and_4_shards(|broker| {
        let (_first, mut second) = (broker.subscriber(&["a"]), broker.subscriber(&["a", "b"]));
        let script = "local count = redis.call('publish', 'a', 'x')
            return {count, redis.call('publish', 'b', count), redis.call('pubsub', 'numsub', 'a'),
                redis.call('pubsub', 'channels', 'b*')}";
        assert_eq!(
            eval(&mut broker.connect(), script),
            "*4|:2|:1|*2|$1|a|:2|*1|$1|b|"
        );
        second.expect(array(&["message", "a", "x"]));
        second.expect(array(&["message", "b", "2"]));
    });
}

#[test]
fn scripts_keep_their_place_in_a_pipeline_and_their_own_arguments() {
    at_1_and_4_shards(|broker| {
        let clients =
            ["a", "b", "c"].map(|name| (name, broker.connect(), broker.subscriber(&[name])));
        let clients = clients.map(|(name, mut publisher, subscriber)| {
            for round in 0..50 {
                let text = format!("{name}{round}");
                publisher.send(array(&[
                    "EVAL", BROADCAST, "0", &text, name, "nobody", name,
                ]));
                publisher.send(array(&["PUBLISH", name, "plain"]));
            }
            (name, publisher, subscriber)
        });
        for (name, mut publisher, mut subscriber) in clients {
            publisher.expect(crlf("$-1|:1|").repeat(50));
            for round in 0..50 {
                subscriber.expect(array(&["message", name, &format!("{name}{round}")]).repeat(2));
                subscriber.expect(array(&["message", name, "plain"]));
            }
        }
    });
}

#[test]
fn a_subscription_that_has_arrived_precedes_a_later_scripts_publish() {
    at_1_and_4_shards(|broker| {
        let (mut subscriber, mut publisher) = (broker.subscriber(&["first"]), broker.connect());
        for round in 0..200 {
            subscriber.send(array(&["SUBSCRIBE", &round.to_string()]));
            let script = format!("return redis.call('publish', {round}, 'x')");
            assert_eq!(eval(&mut publisher, &script), ":1|");
        }
    });
}

#[test]
fn an_inline_or_muted_script_runs_once_and_none_runs_in_a_transaction() {
    at_1_and_4_shards(|broker| {
        let mut subscriber = broker.subscriber(&["a"]);
        let request =
            r#"EVAL "return redis.call('publish', 'a', redis.call('publish', 'a', 'x'))" 0"#;
        broker.connect().converse(&[
            (request, ":1|"),
            (&format!("CLIENT REPLY SKIP\r\n{request}\r\nPING"), "+PONG|"),
            ("MULTI", "+OK|"),
            (
                request,
                "-ERR Command 'eval' not allowed inside a transaction|",
            ),
            (
                "EXEC",
                "-EXECABORT Transaction discarded because of previous errors.|",
            ),
        ]);
        let messages = ["x", "1"].map(|text| array(&["message", "a", text]));
        subscriber.expect(messages.concat().repeat(2));
        subscriber.converse(&[("PING", "*2|$4|pong|$0||")]);
    });
}

#[test]
fn all_cores_share_the_cache() {
    at_1_and_4_shards(|broker| {
        let digest = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
        let mut clients = [(); 4].map(|()| broker.connect());
        let request = format!("EVALSHA {digest} 0");
        clients[0].converse(&[("SCRIPT LOAD 'return 1'", &format!("$40|{digest}|"))]);
        for client in &mut clients {
            client.converse(&[(&request, ":1|")]);
        }
        clients[0].converse(&[("SCRIPT FLUSH", "+OK|")]);
        for client in &mut clients {
            client.converse(&[(&request, "-NOSCRIPT No matching script. Please use EVAL.|")]);
        }
    });
}

#[test]
fn calls_obey_the_users_rules_and_need_no_keys() {
    let user = [
        "--user",
        "news",
        "on",
        "nopass",
        "&news",
        "+@all",
        "-time",
        "-script|kill",
    ];
    at_1_and_4_shards_with(&user, |broker| {
        let mut client = broker.connect();
        client.converse(&[("AUTH news any", "+OK|")]);
        assert_eq!(
            eval(&mut client, "return redis.call('publish', 'news', 1)"),
            ":0|"
        );
        for (call, text) in [
            (
                "'publish', 'other', 1",
                "No permissions to access a channel",
            ),
            ("'time'", "no permissions to run the 'time' command"),
            ("'set', 'key', 1", "Unknown Redis command"),
            ("'subscribe', 'news'", "not allowed from script"),
            ("'shutdown'", "not allowed from script"),
        ] {
            expect_error(&mut client, &format!("redis.call({call})"), text);
        }
    });
}

#[test]
fn a_script_cannot_change_what_another_sees() {
    let broker = Broker::start(1);
    let mut client = broker.connect();
    for script in [
        "shared = 1",
        "rawset(_G, 'shared', 1)",
        "setmetatable(_G, nil)",
        "getmetatable(_G).__index = nil",
        "getmetatable('').__index = nil",
        "redis.call = nil",
        "string.rep = nil",
        "table.insert(math, 1)",
        "cjson.null = 1",
    ] {
        expect_error(&mut client, script, "readonly");
    }
    for name in [
        "getfenv",
        "loadstring",
        "require",
        "os",
        "debug",
        "coroutine",
    ] {
        expect_error(&mut client, &format!("return {name}"), "nonexistent global");
    }
}

#[test]
fn time_memory_and_replies_are_bounded() {
    let broker = Broker::start(1);
    let mut client = broker.connect();
    let long = "local long = ('a'):rep(2^19) ";
    for (script, text) in [
        ("while true do end", "15 ms"),
        (
            "while true do pcall(function() while true do end end) end",
            "15 ms",
        ),
        ("return ('a'):rep(99):find(('a*'):rep(20) .. 'b')", "15 ms"),
        (
            &format!(
                "{long} local t = {{long, long .. 'b'}}
                for i = 3, 9999 do t[i] = t[i - 2] end table.sort(t)"
            ),
            "15 ms",
        ),
        (
            &format!("{long} long:find(long:sub(2^18) .. 'b', 1, true)"),
            "too long to search",
        ),
        ("return ('a'):rep(2^29)", "not enough memory"),
        (
            "local t = {} for i = 1, 99 do t[i] = ('a'):rep(2^20 + i) redis.call('ping') end",
            "not enough memory",
        ),
        ("local t = {} t[1] = t return t", "64 levels"),
        ("local t = {} t[1] = t return cjson.encode(t)", "64 levels"),
        (
            "local t = {} for i = 1, 40 do t = {t, t} end return t",
            "20000 elements",
        ),
        (
            &format!("{long} local t = {{}} for i = 1, 99 do t[i] = long end return t"),
            "8 MiB",
        ),
        (&" ".repeat(40 << 10), "longer than 32 KiB"),
        (&format!("return {}", "(".repeat(9999)), "Error compiling"),
        (&format!("return {}", "{".repeat(9999)), "Error compiling"),
        (&"if x then ".repeat(3000), "Error compiling"),
        (
            &format!("return {}", "function() return ".repeat(1500)),
            "Error compiling",
        ),
    ] {
        expect_error(&mut client, script, text);
    }
}

#[test]
fn garbage_does_not_use_up_the_interpreters_memory() {
    let broker = Broker::start(1);
    let mut client = broker.connect();
    for round in 0..100 {
        let script = format!("return #('a'):rep(2^21 + {round})");
        assert_eq!(
            eval(&mut client, &script),
            format!(":{}|", (1 << 21) + round)
        );
    }
}

#[test]
fn a_subscribers_script_gets_the_usual_reply_to_ping() {
    let broker = Broker::start(1);
    let mut client = broker.connect();
    client.ask("HELLO 3");
    client.ask("SUBSCRIBE a");
    assert_eq!(eval(&mut client, "return redis.call('ping')"), "+PONG|");
}

#[test]
fn a_slow_script_is_in_the_slow_log() {
    let broker = Broker::start(1);
    let mut client = broker.connect();
    let digest = client.ask("SCRIPT LOAD 'while true do end'");
    expect_error(&mut client, "while true do end", "15 ms");
    let log = client.ask("SLOWLOG GET");
    assert!(log.contains("evalsha") && log.contains(&digest), "{log}");
}

#[test]
fn a_monitor_sees_each_call_once_and_the_log_an_unknown_one() {
    let broker = Broker::start(4);
    let (mut monitor, mut client) = (broker.connect(), broker.connect());
    monitor.converse(&[("MONITOR", "+OK|")]);
    let script = "for i = 1, 2 do redis.pcall('hset') redis.call('publish', 'a', i) end";
    assert_eq!(eval(&mut client, script), "$-1|");
    client.ask("PING");
    for words in [
        r#""EVAL""#,
        r#""publish" "a" "1""#,
        r#""publish" "a" "2""#,
        r#""PING""#,
    ] {
        let line = String::from_utf8(monitor.value()).unwrap();
        assert!(line.contains(&format!("] {words}")), "{line}");
    }
    let log = broker.stop();
    assert_eq!(log.iter().filter(|line| line.contains("HSET")).count(), 1);
}

#[test]
fn scripts_end_when_they_are_killed_in_a_call_or_while_they_wait_for_their_turn() {
    at_1_and_4_shards(|broker| {
        let mut subscriber = broker.subscriber(&["a"]);
        let script = "redis.call('publish', 'a', 'x')
            while true do for i = 1, 1e4 do end redis.call('ping') end";
        let clients = [(); 8].map(|()| {
            let mut client = broker.connect();
            client.send(array(&["EVAL", script, "0"]));
            subscriber.expect(array(&["message", "a", "x"]));
            client
        });
        let mut operator = broker.connect();
        operator.converse(&[("CLIENT KILL TYPE normal", ":8|")]);
        for mut client in clients {
            assert_eq!(client.rest(), b"");
        }
        assert_eq!(eval(&mut operator, "return 1"), ":1|");
    });
}
