//! Errors are one clear line, and the files written are what they claim to be.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use crate::mock::{Fault, Mock};
use crate::{BRIEF_LOAD, aimed_at, loadgen, run};

#[track_caller]
pub fn assert_error(command: &mut Command, expected: &str) {
    let output = command.output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{text}");
    assert_eq!(text.lines().count(), 1, "{text}");
    assert!(
        text.starts_with("error: ") && text.contains(expected),
        "{text}"
    );
}

#[test]
fn bad_options_are_named() {
    let mock = Mock::start(Fault::None, 0);
    for (options, expected) in [
        ("--publishers 0", "--publishers"),
        ("--payload big", "such as 64"),
        ("--duration 0", "--duration must be above 0"),
        ("--zipf NaN", "from 0 to 10"),
        ("--prefix a*", "--prefix"),
        ("--user ali", "--password"),
        ("--socket a", "--socket"),
        ("--subscriber-address node", "a host and a port"),
        ("--cacert ca.crt", "--tls"),
        ("--tls", "--cacert, or --insecure"),
        ("--tls --cacert no/such.crt", "--cacert no/such.crt"),
        ("--tls --cacert Cargo.toml", "no PEM certificate"),
        ("--tls --insecure --cert a.crt", "--key"),
        ("--tls --insecure --protocol nats", "RESP servers only"),
        ("--subscribers 5 --fanout 2", "a multiple of --fanout"),
        ("--subscribers 6 --fanout 2", "at least 3 channels"),
        ("--patterns 9 --channels 3", "too few"),
        ("--payload 3 --svg -", "at least 16"),
        ("--json - --hgrm -", "two outputs"),
        ("--json no/such/folder.json", "no such folder"),
        ("--server-pid 2000000000", "process 2000000000"),
    ] {
        assert_error(&mut aimed_at(&mock, options), expected);
    }
    assert_eq!(mock.counts().published, 0);
}

#[test]
fn an_unreachable_server_is_named() {
    let closed = TcpListener::bind("127.0.0.1:0").and_then(|l| l.local_addr());
    let port = closed.unwrap().port();
    let expected = format!("cannot connect to 127.0.0.1:{port}");
    assert_error(&mut loadgen(&format!("--port {port}")), &expected);
}

#[test]
fn a_servers_error_cannot_drive_the_terminal() {
    let mut command = aimed_at(&Mock::start(Fault::None, 0), "--password wrong");
    assert_error(&mut command, r"WRONGPASS \u{1b}[2Jgo away");
}

#[test]
fn both_sides_cpu_use_is_reported() {
    let options = format!("--duration 200ms --server-pid {}", std::process::id());
    let report = run(&Mock::start(Fault::None, 0), &options).report;
    for side in ["loadgen_cores", "server_cores"] {
        assert!(report["cpu"][side].as_f64().unwrap() > 0.0, "{side}");
    }
}

#[test]
fn saved_runs_overlay_with_their_labels_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let succeed = |mut command: Command| {
        let output = command.current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    for (name, label) in [("a", "<script>&"), ("b", "bell\x07")] {
        let outputs = format!("--label {label} --json {name}.json --hgrm {name}.hgrm");
        let mock = Mock::start(Fault::None, 0);
        let table = succeed(aimed_at(&mock, &format!("{BRIEF_LOAD} {outputs}")));
        assert!(
            table.contains("p99.99") && !table.contains('\x07'),
            "{table}"
        );
    }

    let svg = succeed(loadgen("plot a.json b.json"));
    assert_eq!(
        svg.matches("<polyline").count(),
        4,
        "a curve and a key each"
    );
    assert!(svg.contains("&lt;script&gt;&amp;") && svg.contains(r"bell\u{7}"));

    let hgrm = fs::read_to_string(folder.path().join("a.hgrm")).unwrap();
    let last_row = hgrm.lines().rfind(|line| !line.starts_with('#')).unwrap();
    let fields = Vec::from_iter(last_row.split_whitespace().skip(1));
    assert_eq!(fields, ["1.000000000000", "200"]);

    let mut wrong_file = loadgen("plot a.hgrm");
    assert_error(wrong_file.current_dir(&folder), "a.hgrm: not a report");
}
