//! The syntax of a file, its values, and the forms in which people save it.

use std::num::NonZero;
use std::time::Duration;

use corecast::config::{Config, Loaded, LogLevel, MemoryBudget, OutputLimit, OutputLimits};
use proptest::prelude::*;

use crate::{load, value_after};

const SAMPLE: &str = include_str!("sample.conf");

fn meaning_of_the_sample() -> Result<Loaded, String> {
    let pubsub = OutputLimit {
        hard_bytes: 1 << 30,
        soft_bytes: 8_000_000,
        soft_time: Duration::from_secs(60),
    };
    let config = Config {
        port: 7000,
        shards: NonZero::new(2),
        dir: "/srv/broker".into(),
        logfile: Some("/srv/broker/pub sub.log".into()),
        unixsocket: Some("/run/broker.sock".into()),
        unixsocketperm: 0o770,
        loglevel: LogLevel::Warning,
        timeout: Duration::from_secs(90),
        proto_max_bulk_len: 2 << 20,
        maxmemory_clients: MemoryBudget::Percent(10),
        output_limits: OutputLimits {
            pubsub,
            ..OutputLimits::default()
        },
        ..Config::default()
    };
    let ignored = ["appendonly", "notify-keyspace-events", "save"]
        .map(String::from)
        .into();
    Ok(Loaded { config, ignored })
}

#[test]
fn the_sample_means_the_same_however_it_is_saved() {
    let utf16 = format!("\u{feff}{SAMPLE}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let forms: [(&str, Vec<u8>); _] = [
        ("clean", SAMPLE.into()),
        ("CRLF", SAMPLE.replace('\n', "\r\n").into()),
        ("CR", SAMPLE.replace('\n', "\r").into()),
        ("byte-order mark", format!("\u{feff}{SAMPLE}").into()),
        ("UTF-16", utf16),
        (
            "Latin-1 comment",
            [b"# caf\xe9\n", SAMPLE.as_bytes()].concat(),
        ),
        (
            "tabs",
            SAMPLE.replace(' ', "\t").replace("pub\t", "pub ").into(),
        ),
        (
            "padded",
            format!("  {}", SAMPLE.replace('\n', " \t\n  ")).into(),
        ),
        ("no final newline", SAMPLE.trim_end().into()),
        ("single quotes", SAMPLE.replace('"', "'").into()),
        ("escapes", SAMPLE.replace("pub sub", r"pub\x20sub").into()),
    ];
    for (form, contents) in forms {
        assert_eq!(load(contents), meaning_of_the_sample(), "{form}");
    }
}

#[test]
fn values_are_read_and_spelled_as_in_redis() {
    for (name, written, spelled) in [
        ("PORT", "0", "0"),
        ("LogLevel", "VERBOSE", "verbose"),
        ("protected-mode", "No", "no"),
        ("shards", "AUTO", "auto"),
        ("bind", "* -::* localhost", "0.0.0.0 -:: 127.0.0.1"),
        ("bind", "''", ""),
        ("bind", "redis_1.example -other", "redis_1.example -other"),
        (
            "proxy-protocol-from",
            "::1 10.0.0.0/8",
            "::1/128 10.0.0.0/8",
        ),
        ("unixsocketperm", "0700", "700"),
        ("maxmemory-clients", "5b", "5"),
        ("maxmemory-clients", "5k", "5000"),
        ("maxmemory-clients", "5KB", "5120"),
        ("maxmemory-clients", "5M", "5000000"),
        ("maxmemory-clients", "5g", "5000000000"),
        ("client-query-buffer-limit", "4Gb", "4294967296"),
        ("cluster-announce-ip", "fd00::1", "fd00::1"),
        (
            "cluster-announce-ip",
            "broker-1.example",
            "broker-1.example",
        ),
    ] {
        assert_eq!(value_after(&format!("{name} {written}"), name), spelled);
    }
}

#[test]
fn a_budget_of_zero_is_not_unbounded() {
    for zero in ["0", "0mb", "0%"] {
        let loaded = load(format!("maxmemory-clients 1gb\nmaxmemory-clients {zero}"));
        assert_eq!(loaded.unwrap().config.maxmemory_clients, MemoryBudget::Auto);
    }
}

#[test]
fn relative_paths_start_at_the_last_dir() {
    let contents = "pidfile a.pid\ndir /srv\ndir broker\nlogfile ''";
    assert_eq!(value_after(contents, "pidfile"), "/srv/broker/a.pid");
    assert_eq!(value_after(contents, "logfile"), "");
    assert_eq!(value_after("pidfile a.pid", "pidfile"), "a.pid");
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    for (line, message) in [
        ("port", "port needs a value"),
        ("bind", "bind needs a value"),
        ("port 7000 # ours", "port takes one value;"),
        ("logfile pub sub.log", "logfile takes one value;"),
        ("logfile \"a.log", "a quote is left open"),
        (
            "port 65536",
            r#"port "65536": argument must be between 0 and 65535"#,
        ),
        (
            "bind ::1 10.0.1",
            r#"bind "::1 10.0.1": arguments must be IP addresses"#,
        ),
        (
            "shards 0",
            r#"shards "0": argument must be auto or a number from 1"#,
        ),
        (
            "unixsocketperm 780",
            r#"unixsocketperm "780": argument must be an octal"#,
        ),
        (
            "maxmemory-clients 1.5gb",
            r#"maxmemory-clients "1.5gb": argument must"#,
        ),
        (
            "maxmemory-clients 99999999999gb",
            r#"maxmemory-clients "99999999999gb": "#,
        ),
        (
            r#"logfile "\xe9""#,
            "logfile \"\u{fffd}\": argument must be a path",
        ),
        (
            r#"timeout "1\n\x1b""#,
            r#"timeout "1\n\u{1b}": argument couldn't"#,
        ),
        ("port=7000", r#"unknown name "port="; the nearest is port"#),
    ] {
        let error = load(format!("# first\r\n\r\n{line}\r\n")).unwrap_err();
        let expected = format!(r#""test.conf", line 3: {message}"#);
        assert!(error.starts_with(&expected), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_loads_or_gives_one_clean_line(
        damage in prop::collection::vec((0..SAMPLE.len(), any::<u8>()), 1..8),
    ) {
        let mut contents = SAMPLE.as_bytes().to_vec();
        for (position, byte) in damage {
            contents[position] = byte;
        }
        if let Err(error) = load(contents) {
            prop_assert!(error.starts_with(r#""test.conf", line "#), "{error}");
            prop_assert!(!error.contains(char::is_control), "{error:?}");
        }
    }
}
