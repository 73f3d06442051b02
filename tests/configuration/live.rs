//! What CONFIG GET and CONFIG SET rest on. The errors are those that Redis 8 gives.

use corecast::config::Config;

/// What corecast never does. Setting these to what they are is no change, and is accepted.
const FACTS: [&str; 7] = [
    "appendonly",
    "maxmemory",
    "maxmemory-policy",
    "notify-keyspace-events",
    "replicaof",
    "save",
    "slaveof",
];

fn set(config: &mut Config, pairs: &[(&str, &str)]) -> Result<(), String> {
    let pairs: Vec<_> = pairs
        .iter()
        .map(|(n, v)| (n.as_bytes(), v.as_bytes()))
        .collect();
    config.set(&pairs).map_err(|error| error.to_string())
}

fn failure(name: &str, reason: &str) -> Result<(), String> {
    Err(format!(
        "CONFIG SET failed (possibly related to argument '{name}') - {reason}"
    ))
}

#[test]
fn get_matches_a_glob_in_any_case() {
    let config = Config::default();
    let expected = [
        ("tcp-backlog", "4096".into()),
        ("tcp-keepalive", "300".into()),
    ];
    assert_eq!(config.get(b"TCP-*"), expected);
    assert_eq!(config.get(b"tcp"), []);
}

#[test]
fn get_gives_the_truth_about_an_ignored_directive() {
    let contents = "save 60 1\nappendonly yes\nmaxmemory 1gb";
    for (name, value) in [("save", ""), ("appendonly", "no"), ("maxmemory", "0")] {
        assert_eq!(crate::value_after(contents, name), value);
    }
}

#[test]
fn all_that_get_gives_loads_as_the_same_configuration() {
    for contents in ["", include_str!("sample.conf")] {
        let config = crate::load(contents).unwrap().config;
        let values = config.get(b"*").into_iter();
        let lines: String = values
            .map(|(name, value)| format!("{name} {value:?}\n"))
            .collect();
        assert_eq!(crate::load(lines).unwrap().config, config);
    }
}

#[test]
fn set_changes_the_live_settings_and_no_others() {
    let live = [
        ("loglevel", "debug"),
        ("slowlog-log-slower-than", "-1"),
        ("slowlog-max-len", "3"),
        ("acllog-max-len", "4"),
        ("protected-mode", "no"),
        ("proxy-protocol-from", "10.0.0.0/8"),
        ("sentinel-masters", "one two"),
        ("bridge-url", "redis://old:6379"),
        ("bridge-patterns", "a* b"),
        ("maxclients", "5"),
        ("timeout", "6"),
        ("tcp-keepalive", "7"),
        ("proto-max-bulk-len", "2000000"),
        ("client-query-buffer-limit", "3000000"),
        ("maxmemory-clients", "8%"),
        ("maxmemory-subscriptions", "7%"),
        (
            "client-output-buffer-limit",
            "normal 1 2 3 slave 0 0 0 pubsub 4 5 6",
        ),
        ("nats-timeout", "14"),
        ("cluster-announce-ip", "192.0.2.1"),
        ("cluster-announce-port", "9"),
        ("shutdown-timeout", "11"),
        ("requirepass", "twelve"),
        ("auth-timeout", "13"),
    ];
    let mut config = Config::default();
    set(&mut config, &live).unwrap();
    for (name, value) in config.get(b"*") {
        match live.iter().find(|(live, _)| *live == name) {
            Some((_, expected)) => assert_eq!(value, *expected),
            None => {
                let is_fact = FACTS.contains(&name);
                if is_fact {
                    assert_eq!(set(&mut config, &[(name, &value)]), Ok(()));
                }
                let outcome = set(
                    &mut config,
                    &[(name, if is_fact { "other" } else { &value })],
                );
                assert_eq!(outcome, failure(name, "can't set immutable config"));
            }
        }
    }
}

#[test]
fn an_output_limit_leaves_the_other_classes_alone() {
    let name = "client-output-buffer-limit";
    let mut config = Config::default();
    for value in ["normal 1k 2 3", "PUBSUB 4 5kb 6", "replica 7 8 9"] {
        set(&mut config, &[(name, value)]).unwrap();
    }
    let expected = "normal 1000 2 3 slave 0 0 0 pubsub 4 5120 6";
    assert_eq!(config.get(name.as_bytes()), [(name, expected.into())]);
}

#[test]
fn a_bad_value_is_explained_and_changes_nothing() {
    let limit = "client-output-buffer-limit";
    for (name, value, reason) in [
        (
            "timeout",
            "+1",
            "argument couldn't be parsed into an integer",
        ),
        (
            "timeout",
            "-1",
            "argument must be between 0 and 2147483647 inclusive",
        ),
        (
            "maxclients",
            "0",
            "argument must be between 1 and 4294967295 inclusive",
        ),
        ("protected-mode", "on", "argument must be 'yes' or 'no'"),
        (
            "proto-max-bulk-len",
            "mb",
            "argument must be a memory value",
        ),
        (
            "maxmemory-clients",
            "x",
            "argument must be a memory or percent value",
        ),
        (
            "maxmemory-clients",
            "101%",
            "percentage argument must be less or equal to 100",
        ),
        (
            limit,
            "pubsub 1",
            "Wrong number of arguments in buffer limit configuration.",
        ),
        (
            limit,
            "normal 1 1 1 x 1 1 1",
            "Invalid client class specified in buffer limit configuration.",
        ),
        (
            "cluster-announce-ip",
            "a b",
            "Hostnames may only contain alphanumeric characters, hyphens or dots",
        ),
    ] {
        let mut config = Config::default();
        let outcome = set(
            &mut config,
            &[("loglevel", "debug"), (&name.to_uppercase(), value)],
        );
        assert_eq!(outcome, failure(name, reason));
        assert_eq!(config, Config::default());
    }
}

#[test]
fn a_bad_name_is_reported_before_a_bad_value() {
    let after_a_bad_value = |name| set(&mut Config::default(), &[("timeout", "x"), (name, "1")]);
    let unknown = |name| {
        Err(format!(
            "Unknown option or number of arguments for CONFIG SET - '{name}'"
        ))
    };
    assert_eq!(
        after_a_bad_value("TIMEOUT"),
        failure("TIMEOUT", "duplicate parameter")
    );
    assert_eq!(
        after_a_bad_value("Port"),
        failure("Port", "can't set immutable config")
    );
    assert_eq!(after_a_bad_value("hz"), unknown("hz"));
    assert_eq!(after_a_bad_value("a\r\nb"), unknown("a  b"));
}
