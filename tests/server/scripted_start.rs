//! What start scripts rely on: `--check-config`, `daemonize` and host names.

use std::fs;
use std::os::unix::net::UnixDatagram;

use crate::broker::{Broker, binary, eventually, free_port};
use crate::raw::Raw;

#[test]
fn a_check_reports_every_error_and_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    let lines =
        "prot 1\ntimeout x\nreplicaof a 1\naclfile users\ntls-port 6379\ntls-cert-file absent\n";
    fs::write(folder.path().join("conf"), lines).unwrap();
    fs::write(
        folder.path().join("users"),
        "user a hunter2\nuser b on\nusr c\n",
    )
    .unwrap();
    let mut command = binary();
    command
        .current_dir(&folder)
        .args(["--check-config", "conf", "--shards", "0"]);
    let output = command.output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    let expected = [
        "\"conf\", line 1: unknown name",
        "\"conf\", line 2: timeout",
        "command line: shards",
        "\"conf\", line 3: replicaof",
        "\"users\", line 3: ",
        "\"users\", line 1: ",
        "port and tls-port are both",
        "tls-cert-file \"absent\"",
        "needs a tls-key-file",
        "needs a tls-ca-cert-file",
    ];
    assert_eq!(errors.lines().count(), expected.len(), "{errors}");
    assert!(
        errors
            .lines()
            .zip(expected)
            .all(|(line, part)| line.contains(part)),
        "{errors}"
    );
    assert!(!errors.contains("hunter2"), "{errors}");
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn a_check_finds_a_shared_metrics_port_and_missing_files() {
    let folder = tempfile::tempdir().unwrap();
    let check = |flags: &str| {
        let mut command = binary();
        command.current_dir(&folder).arg("--check-config");
        let output = command.args(flags.split(' ')).output().unwrap();
        (
            output.status.success(),
            String::from_utf8(output.stderr).unwrap(),
        )
    };
    for (flags, expected) in [
        ("--port 17777 --metrics-port 17777", "port and metrics-port"),
        ("--unixsocket absent/socket", "absent/socket"),
        ("--bridge-ca-cert-file absent", "bridge-ca-cert-file"),
        ("--bridge-cert-file absent", "bridge-cert-file"),
        ("--bridge-key-file absent", "bridge-key-file"),
    ] {
        let (is_valid, errors) = check(flags);
        assert!(!is_valid && errors.contains(expected), "{flags}: {errors}");
    }
    let sound = "--port 17777 --metrics-port 17777 --metrics-bind 127.0.0.2 --unixsocket socket";
    assert_eq!(check(sound), (true, String::new()));
}

#[test]
fn a_check_passes_while_a_broker_has_the_port() {
    let broker = Broker::start(1);
    let flags = ["--port", &broker.port.to_string(), "--check-config"];
    let output = binary().args(flags).output().unwrap();
    assert_eq!(output.stdout, b"The configuration is valid.\n");
    assert!(output.status.success());
}

#[test]
fn daemonize_returns_once_the_broker_listens_or_has_failed() {
    let folder = tempfile::tempdir().unwrap();
    let pidfile = folder.path().join("pid");
    let start = |port: u16| {
        let mut command = binary();
        command.args([
            "--daemonize",
            "yes",
            "--port",
            &port.to_string(),
            "--logfile",
            folder.path().join("absent/log").to_str().unwrap(),
            "--pidfile",
        ]);
        command
            .arg(&pidfile)
            .env_remove("NOTIFY_SOCKET")
            .output()
            .unwrap()
    };
    // Another test may take a port first.
    let port = (0..10)
        .map(|_| free_port())
        .find(|&port| start(port).status.success())
        .unwrap();
    let (mut client, second) = (Raw::connect(port), start(port));
    let (pid, written) = (client.figure("process_id"), fs::read_to_string(&pidfile));
    client.send("SHUTDOWN\r\n");
    assert_eq!(written.unwrap(), format!("{pid}\n"));
    assert_eq!(second.status.code(), Some(1));
    let errors = String::from_utf8(second.stderr).unwrap();
    assert!(errors.contains("cannot listen"), "{errors}");
    assert!(errors.contains("the log will be discarded"), "{errors}");
    eventually(|| !pidfile.exists());
}

#[test]
fn daemonize_stays_in_the_foreground_for_systemd() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let _systemd = UnixDatagram::bind(&path).unwrap();
    let broker = Broker::start_with(|command| {
        command
            .args(["--daemonize", "yes"])
            .env("NOTIFY_SOCKET", &path);
    });
    assert_eq!(broker.connect().figure("process_id"), broker.pid() as usize);
}

#[test]
fn bind_looks_a_name_up_and_listens_once_on_each_address() {
    // The resolver reads this name as 127.0.0.1 without asking any server.
    let broker =
        Broker::start_with(|command| _ = command.args(["--bind", "0x7f000001", "localhost"]));
    broker
        .connect()
        .converse(&[("CONFIG GET bind", "*2|$4|bind|$9|127.0.0.1|")]);
}
