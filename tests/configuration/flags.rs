//! The command line.

use std::ffi::OsString;

use corecast::config::{self, Config, Invocation};

/// Cargo runs tests in the package's directory.
const SAMPLE: &str = "tests/configuration/sample.conf";

fn parse(arguments: &[&str]) -> Result<Invocation, String> {
    Invocation::parse(arguments.iter().map(OsString::from)).map_err(|error| error.to_string())
}

#[track_caller]
fn config_of(arguments: &[&str]) -> Config {
    match parse(arguments) {
        Ok(Invocation::Serve(loaded)) => loaded.config,
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_default_is_protected_and_on_loopback() {
    let config = config_of(&[]);
    assert!(
        config
            .bind
            .iter()
            .all(|address| address.ip().unwrap().is_loopback())
    );
    assert_eq!(
        (config.port, config.protected_mode, config.file),
        (6379, true, None)
    );
}

#[test]
fn flags_mean_what_lines_do() {
    let expected = crate::load("bind ::1 -*\nlogfile 'a b=c'").unwrap().config;
    for arguments in [
        &["--bind", "::1", "-*", "--save", "--logfile", "a b=c"][..],
        &["--BIND", "::1 -*", "--save", "", "--logfile=a b=c"],
        &["--bind=::1", "-*", "--logfile a b=c"],
    ] {
        assert_eq!(config_of(arguments), expected);
    }
}

#[test]
fn a_value_may_look_like_a_flag() {
    for (arguments, lines) in [
        (&["--requirepass", "--abc"][..], "requirepass --abc"),
        (
            &["--requirepass", "-h", "--port", "1"],
            "requirepass -h\nport 1",
        ),
        (&["--requirepass", "--port"], "requirepass --port"),
        (&["--masterauth", "--abc", "--port", "1"], "port 1"),
        (&["--masterauth", "--port", "1"], "port 1"),
        (&["--masterauth", "--a=b", "--port", "1"], "port 1"),
        (&["--requirepass", "--a=b"], "requirepass --a=b"),
        (&["--logfile", "--abc"], "logfile --abc"),
        (
            &["--requirepass 'a b'", "--rename-command INFO \"\""],
            "requirepass 'a b'\nrename-command INFO ''",
        ),
    ] {
        assert_eq!(config_of(arguments), crate::load(lines).unwrap().config);
    }
}

#[test]
fn no_error_repeats_a_password() {
    for arguments in [
        &["--masterauth", "--hunter2", "more"][..],
        &["--requirepass", "--hunter2", "more"],
        &["--requirpass", "--hunter2"],
        &["--nats-url", "--requirepass=hunter2"],
        &["--nats-url", "--requirepas", "hunter2"],
        &["--bridge-url", "--requirepass=hunter2"],
        &["--bridge-url", "http://:hunter2@old"],
        &["--appendonly", "--requirepas=hunter2"],
        &["--appendonly", "--requirepas hunter2"],
        &["--unixsocket", "--requirepas=hunter2"],
        &["--bind", "--requirepas", "hunter2"],
        &["--bind", "--requirepass", "hunter2"],
        &["--port", "--requirepass=hunter2"],
        &["--appendonly", "--requirpass", "hunter2"],
    ] {
        let error = parse(arguments).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn flags_override_the_file() {
    let config = config_of(&[SAMPLE, "--port", "7001", "--dir", "/tmp", "--unixsocket="]);
    assert_eq!(
        config.file,
        Some(std::env::current_dir().unwrap().join(SAMPLE))
    );
    assert_eq!((config.port, config.timeout.as_secs()), (7001, 90));
    assert_eq!(config.logfile, Some("/tmp/pub sub.log".into()));
    assert_eq!(config.unixsocket, None);
}

#[test]
fn mistakes_are_named() {
    for (arguments, message) in [
        (
            &["--prot", "1"][..],
            r#"unknown name "prot"; the nearest is port"#,
        ),
        (&["--port"], "port needs a value"),
        (&["--port", "1", "2"], "port takes one value"),
        (&["--loadmodule=a.so"], "loadmodule is not supported"),
        (&["--requirepass"], "requirepass needs a value"),
        (&["--user", "a", "onn"], "rule 1 after the user's name"),
        (
            &["absent.conf"],
            r#"cannot read "absent.conf": No such file"#,
        ),
        (&["-p", "1"], "expected one file and then flags"),
        (&[SAMPLE, SAMPLE], "expected one file and then flags"),
    ] {
        let error = parse(arguments).unwrap_err();
        assert!(
            error.starts_with(&format!("command line: {message}")),
            "{error}"
        );
    }
}

#[test]
fn help_wins_over_mistakes_and_fits_a_terminal() {
    assert!(matches!(
        parse(&["absent.conf", "--prot", "-h"]),
        Ok(Invocation::Help)
    ));
    let help = config::help();
    assert!(help.contains("--port PORT\n") && help.contains("Default: 6379\n"));
    assert!(help.lines().all(|line| line.len() <= 80), "{help}");
}
