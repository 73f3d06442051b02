//! The directives that are not settings: ignored, refused or unknown.

use corecast::config::Config;

use crate::load;

#[test]
fn what_changes_neither_access_nor_delivery_is_ignored() {
    for line in [
        "save",
        "DAEMONIZE yes",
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
        ("tls-ciphers HIGH", "always AES-GCM"),
        ("tls-ca-cert-dir /etc/ssl/certs", "tls-ca-cert-file"),
        ("rename-command CONFIG ''", "usual name"),
        ("unixsocketgroup wheel", "group"),
        ("replicaof 127.0.0.1 7000", "no replication"),
        ("slaveof 127.0.0.1 7000", "no replication"),
        ("notify-keyspace-events Ex", "no keys"),
        ("loadmodule auth.so", "no modules"),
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
        "tls-key-file-pass hunter2",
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
