//! The directives that are not settings: ignored, refused or unknown.

use corecast::config::Config;

use crate::load;

#[test]
fn what_changes_neither_access_nor_delivery_is_ignored() {
    for line in [
        "save",
        "SUPERVISED auto",
        "rename-command FLUSHALL ''",
        "loadmodule /lib/rejson.so",
        "notify-keyspace-events gx",
        "tls-ciphers HIGH",
        "unixsocketgroup wheel",
        "cluster-announce-hostname a",
        "replicaof a 1\nreplicaof no one",
        "lazyfree-lazy-expire yes",
        "masterauth secret",
        "tls-replication yes",
        "replicaof NO ONE",
    ] {
        let loaded = load(line).unwrap();
        let name = line.split(' ').next().unwrap().to_lowercase();
        assert_eq!(loaded.config, Config::default());
        assert_eq!(loaded.ignored, [name].into());
    }
}

#[test]
fn what_would_change_access_or_delivery_is_refused_with_a_reason() {
    for (line, reason) in [
        ("tls-ciphers HIGH\ntls-port 1", "always AES-GCM"),
        (
            "cluster-announce-hostname a\ncluster-enabled yes",
            "told only",
        ),
        ("unixsocketgroup wheel\nunixsocket a", "group"),
        ("replicaof 127.0.0.1 7000", "no replication"),
        ("slaveof 127.0.0.1 7000", "no replication"),
        ("notify-keyspace-events Ex", "no keys"),
        ("loadmodule auth.so\nloadmodule rejson.so", "no modules"),
    ] {
        let error = load(line).unwrap_err();
        let name = line.split(' ').next().unwrap();
        assert!(
            error.contains(&format!("line 1: {name} is not supported")),
            "{error}"
        );
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn what_charts_write_by_default_loads() {
    let config = load(include_str!("charts.conf")).unwrap().config;
    assert_eq!((config.port, config.unixsocketperm), (0, 0o777));
    assert!(config.renames.is_empty());
}

#[test]
fn no_error_repeats_a_password() {
    for line in [
        "requirepass hunter2 hunter2",
        "requirepass hunter2\u{fffd}",
        "requirepas hunter2",
        "requirepass=hunter2",
        "requirepass\"hunter2\"",
        "requirepass\u{a0}hunter2",
        "requirepass \"hunter2",
        "masterauth:hunter2",
        "user alice on hunter2",
        "user alice on >my hunter2",
        "user alice on <hunter2",
        "user alice on #hunter2",
        "user 'alice >hunter2'",
        "rename-command CONFG hunter2",
        "rename-command hunter2 CONFIG",
        "rename-command config|set hunter2",
        "rename-command CONFIG hunter2\nrename-command INFO hunter2",
    ] {
        let error = load(line).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn an_unknown_name_is_given_the_nearest_known_one() {
    for (typo, nearest) in [
        ("prot", "port"),
        ("max-clients", "maxclients"),
        ("tcp_keepalive", "tcp-keepalive"),
        ("cluster-enable", "cluster-enabled"),
        ("maxmemory-client", "maxmemory-clients"),
        ("inlcude", "include"),
        ("require-pass", "requirepass"),
        ("replica-of", "replicaof"),
        ("apendonly", "appendonly"),
    ] {
        let error = load(format!("{typo} 1")).unwrap_err();
        let expected = format!("unknown name {typo:?}; the nearest is {nearest},");
        assert!(error.contains(&expected), "{error}");
    }
}

#[test]
fn no_ignored_family_swallows_a_slip_in_a_known_name() {
    for (name, _) in Config::default().get(b"*") {
        let without_a_letter = (0..name.len()).map(|at| [&name[..at], &name[at + 1..]].concat());
        for typo in without_a_letter.chain([format!("{name}s")]) {
            assert!(load(format!("{typo} 1")).is_err(), "{typo}");
        }
    }
}

#[test]
fn a_command_may_be_hidden_twice() {
    let once = "rename-command CONFIG ''\n";
    assert_eq!(load(format!("{once}rename-command config ''")), load(once));
    assert!(load(format!("{once}rename-command CONFIG other")).is_err());
}

#[test]
fn an_old_tls_version_is_refused_only_if_tls_is_on() {
    let line = "tls-protocols TLSv1.1\n";
    assert!(load(line).unwrap().ignored.contains("tls-protocols"));
    let error = load(format!("{line}tls-port 1")).unwrap_err();
    assert!(error.contains("line 1: tls-protocols"), "{error}");
}
