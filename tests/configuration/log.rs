//! Where the log goes, what is in it, and that it holds nobody up.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::process::Command;

use corecast::config::{Config, LogLevel};
use corecast::log;
use tempfile::TempDir;

const IGNORED_LINE: &str = "ignoring directives that do not apply to this broker: hz, save\n";

/// The standard output of a broker that logs its ignored directives and then fails to start.
fn output_before_failure(dir: &TempDir, flags: &[&str]) -> String {
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let output = Command::new(env!("CARGO_BIN_EXE_corecast"))
        .args([
            "--port", &port, "--shards", "1", "--save", "", "--hz", "1", "--hz", "2",
        ])
        .args(flags)
        .current_dir(dir)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn one_line_lists_the_ignored_directives_unless_the_level_is_higher() {
    let dir = TempDir::new().unwrap();
    let output = output_before_failure(&dir, &[]);
    assert_eq!(output.matches("ignoring").count(), 1, "{output}");
    assert!(output.contains(IGNORED_LINE), "{output}");
    assert_eq!(output_before_failure(&dir, &["--loglevel", "nothing"]), "");
}

#[test]
fn a_logfile_is_appended_to() {
    let dir = TempDir::new().unwrap();
    for _ in 0..2 {
        assert_eq!(output_before_failure(&dir, &["--logfile", "a.log"]), "");
    }
    let log = fs::read_to_string(dir.path().join("a.log")).unwrap();
    assert_eq!(log.matches(IGNORED_LINE).count(), 2, "{log}");
}

#[test]
fn a_logfile_that_cannot_be_opened_gives_way_to_standard_output() {
    let output = output_before_failure(&TempDir::new().unwrap(), &["--logfile", "absent/a.log"]);
    assert!(
        output.contains(r#"cannot open the logfile "absent/a.log""#),
        "{output}"
    );
    assert!(output.contains(IGNORED_LINE), "{output}");
}

/// A process has one log, so this is one test.
#[test]
fn a_running_log_follows_its_settings_and_never_blocks() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("a.log");
    log::set_level(LogLevel::Debug);
    assert_eq!(log::user_data(b"a\"\n"), r#""a\"\n""#);
    let flush_on_drop = log::start(
        &Config {
            logfile: Some(path.clone()),
            hide_user_data_from_log: true,
            ..Config::default()
        },
        false,
    );

    let (reader, writer) = io::pipe().unwrap();
    fs::remove_file(&path).unwrap();
    symlink(format!("/proc/self/fd/{}", writer.as_raw_fd()), &path).unwrap();
    tracing::debug!("too fine");
    log::set_level(LogLevel::Verbose);
    tracing::debug!("rotated\nby {}", log::user_data(b"alice"));
    let mut line = String::new();
    BufReader::new(&reader).read_line(&mut line).unwrap();
    assert!(line.ends_with("DEBUG rotated\\nby (hidden)\n"), "{line}");

    assert_eq!(log::dropped_lines(), 0);
    // More than the pipe and the queue hold together, and nobody reads.
    for number in 0..20_000 {
        tracing::warn!("line {number}");
    }
    assert!(log::dropped_lines() > 10_000);
    drop(flush_on_drop);
}
