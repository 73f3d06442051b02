//! What clients ask when they connect: COMMAND, CONFIG, TIME and ROLE, and commands for keys.

use std::time::UNIX_EPOCH;

use crate::broker::{at_1_and_4_shards, at_1_and_4_shards_with};
use crate::raw::crlf;

#[test]
fn command_describes_arity_and_key_positions() {
    at_1_and_4_shards(|broker| {
        let mut client = broker.connect();
        let count = client.ask("COMMAND COUNT").replace(':', "*");
        assert!(client.ask("COMMAND").starts_with(&count));
        for (name, arity, keys) in [
            ("publish", 3, ":0|:0|:0|"),
            ("spublish", 3, ":1|:1|:1|"),
            ("ssubscribe", -2, ":1|:-1|:1|"),
        ] {
            let info = client.ask(&format!("COMMAND INFO {name}"));
            let head = format!("*1|*10|${}|{name}|:{arity}|", name.len());
            assert!(
                info.starts_with(&crlf(&head)) && info.contains(&crlf(keys)),
                "{info}"
            );
        }
        let docs = client.ask("COMMAND DOCS echo get");
        assert!(
            docs.starts_with(&crlf("*2|$4|echo|")) && docs.contains("summary"),
            "{docs}"
        );
        client.converse(&[
            ("COMMAND INFO get", "*1|$-1|"),
            ("COMMAND LIST FILTERBY PATTERN ?publish", "*1|$8|spublish|"),
            (
                "COMMAND GETKEYS PUBLISH a b",
                "-ERR The command has no key arguments|",
            ),
            ("COMMAND GETKEYS GET a", "-ERR Invalid command specified|"),
        ]);
    });
}

#[test]
fn config_set_changes_all_of_its_settings_or_none() {
    at_1_and_4_shards(|broker| {
        let [mut client, mut other] = [(); 2].map(|()| broker.connect());
        client.converse(&[("CONFIG SET TIMEOUT 500 proto-max-bulk-len 2mb", "+OK|")]);
        for refused in ["port 1", "maxclients none", "nonsense 1", "maxclients"] {
            let reply = client.ask(&format!("CONFIG SET timeout 7 {refused}"));
            assert!(reply.starts_with("-ERR "), "{reply}");
        }
        other.converse(&[
            (
                "CONFIG GET timeout proto-* time*",
                "*4|$18|proto-max-bulk-len|$7|2097152|$7|timeout|$3|500|",
            ),
            ("CONFIG GET nonsense", "*0|"),
        ]);
    });
}

#[test]
fn time_is_the_clocks_and_the_role_is_master() {
    at_1_and_4_shards(|broker| {
        let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
        let (mut client, before) = (broker.connect(), now());
        let time = client.ask("TIME");
        let seconds = time.lines().nth(2).unwrap().parse().unwrap();
        assert!((before..=now()).contains(&seconds), "{time}");
        client.converse(&[("ROLE", "*3|$6|master|:0|*0|")]);
    });
}

#[test]
fn key_commands_are_unknown_and_each_is_explained_once() {
    at_1_and_4_shards_with(&[], |broker| {
        for request in ["NONSENSE", "set a b", "GET a", "FCALL x 0", "SET a b"] {
            assert!(
                broker
                    .connect()
                    .ask(request)
                    .starts_with("-ERR unknown command")
            );
        }
        let mut log = broker.stop();
        log.retain(|line| line.contains("Pub/Sub only"));
        assert_eq!(log.len(), 3, "{log:?}");
        for (line, command) in log.iter().zip(["SET", "GET", "FCALL"]) {
            assert!(line.contains(&format!("command=\"{command}\"")), "{line}");
        }
    });
}
