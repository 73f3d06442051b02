//! The shape of the log's lines, on a journal's stream and elsewhere.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use crate::broker::{Broker, binary};
use crate::common::array;

/// What a broker logs to a socket before it fails to start. `announce` makes JOURNAL_STREAM
/// from that socket's device and inode.
fn lines_on_a_socket(announce: fn(u64, u64) -> String, flags: &[&str]) -> Vec<String> {
    let (journal, stream) = UnixStream::pair().unwrap();
    let stream = File::from(OwnedFd::from(stream));
    let identity = stream.metadata().unwrap();
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let output = binary()
        .args(["--port", &port, "--shards", "1", "--hz", "1"])
        .args(flags)
        .env("JOURNAL_STREAM", announce(identity.dev(), identity.ino()))
        .stdout(stream)
        .output();
    assert_eq!(output.unwrap().status.code(), Some(1));
    BufReader::new(journal)
        .lines()
        .map(Result::unwrap)
        .collect()
}

#[test]
fn the_journal_gets_a_priority_and_no_time() {
    let lines = lines_on_a_socket(
        |device, inode| format!("{device}:{inode}"),
        &["--logfile", "/"],
    );
    assert!(
        lines[0].starts_with("<4>cannot open the logfile"),
        "{lines:?}"
    );
    assert_eq!(
        lines[1..],
        ["<6>ignoring directives that do not apply to this broker: hz"]
    );
}

#[test]
fn another_stream_than_the_journals_gets_the_time_and_the_level() {
    let lines = lines_on_a_socket(|device, inode| format!("{device}:{}", inode + 1), &[]);
    let (time, rest) = lines[0].split_once("Z ").unwrap();
    assert!(
        time.starts_with("20") && rest.starts_with(" INFO ignoring"),
        "{lines:?}"
    );
}

#[test]
fn a_clients_name_is_quoted_escaped_and_cut_short() {
    let broker = Broker::start_with(|command| _ = command.args(["--maxmemory-clients", "4mb"]));
    let mut stalled = broker.connect();
    stalled.send(array(&[
        "CLIENT",
        "SETNAME",
        &format!("\"\\{}", "x".repeat(4000)),
    ]));
    stalled.expect("+OK\r\n");
    stalled.subscribe(&["news"]);
    broker.connect().publish_megabytes("news", 24);
    let line = broker.log_line_with("disconnecting");
    let name = format!(r#" name="\"\\{}"... address="#, "x".repeat(254));
    assert!(line.contains(&name), "{line}");
}
