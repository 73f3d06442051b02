//! Where the broker listens, and the files that it makes.

use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Child;

use crate::broker::{Broker, at_1_and_4_shards_with, binary, eventually, free_port};
use crate::common::array;
use crate::raw::Raw;

fn converse_over(path: &Path, requests: &str) -> String {
    let (mut stream, mut replies) = (UnixStream::connect(path).unwrap(), String::new());
    stream
        .write_all(format!("{requests}\r\nQUIT\r\n").as_bytes())
        .unwrap();
    stream.read_to_string(&mut replies).unwrap();
    replies
}

#[test]
fn it_listens_on_each_bind_address_and_on_no_other() {
    at_1_and_4_shards_with(&["--bind", "127.0.0.1", "127.0.0.2", "-::1"], |broker| {
        let connect = |ip: &str| TcpStream::connect((ip.parse::<IpAddr>().unwrap(), broker.port));
        let _subscriber = broker.subscriber(&["a"]);
        Raw::over(connect("127.0.0.2").unwrap()).converse(&[("PUBLISH a x", ":1|")]);
        // An optional address is bound exactly if the machine has it.
        let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
        assert_eq!(broker.first_line.contains("[::1]"), has_ipv6);
        assert!(connect("127.0.0.3").is_err());
        if has_ipv6 {
            let info = Raw::over(connect("::1").unwrap()).ask("CLIENT INFO");
            assert!(
                info.contains(&format!(" laddr=[::1]:{} ", broker.port)),
                "{info}"
            );
        }
    });
}

#[test]
fn a_unix_socket_replaces_a_stale_one_has_its_mode_and_is_removed_with_the_pidfile() {
    let directory = tempfile::tempdir().unwrap();
    let [socket, pidfile] = ["socket", "pid"].map(|name| directory.path().join(name));
    drop(UnixListener::bind(&socket).unwrap());
    let [socket_name, pidfile_name] = [&socket, &pidfile].map(|path| path.to_str().unwrap());
    let flags = [
        "--unixsocket",
        socket_name,
        "--unixsocketperm",
        "640",
        "--pidfile",
        pidfile_name,
    ];
    at_1_and_4_shards_with(&flags, |broker| {
        assert_eq!(
            fs::metadata(&socket).unwrap().permissions().mode() & 0o777,
            0o640
        );
        assert_eq!(
            fs::read_to_string(&pidfile).unwrap(),
            format!("{}\n", broker.pid())
        );
        let mut subscriber = broker.subscriber(&["a"]);
        assert!(converse_over(&socket, "PUBLISH a x\r\nCLIENT INFO").contains(" flags=U "));
        subscriber.expect(array(&["message", "a", "x"]));
        broker.stop();
        assert!(!socket.exists() && !pidfile.exists());
    });
}

#[test]
fn a_unix_socket_takes_the_place_of_neither_a_live_one_nor_a_file() {
    let directory = tempfile::tempdir().unwrap();
    let [socket, file] = ["socket", "file"].map(|name| directory.path().join(name));
    let _first = Broker::start_with(|command| {
        _ = command.args(["--shards", "1", "--unixsocket"]).arg(&socket)
    });
    fs::write(&file, "mine").unwrap();
    for path in [&socket, &file] {
        let started = Broker::try_start(free_port(), |command| {
            _ = command.args(["--shards", "1", "--unixsocket"]).arg(path)
        });
        let refusal = started.err().expect("the path is taken");
        assert!(
            refusal.stderr.contains(path.to_str().unwrap()),
            "{refusal:?}"
        );
    }
    assert_eq!(converse_over(&socket, "PING"), "+PONG\r\n+OK\r\n");
    assert_eq!(fs::read_to_string(&file).unwrap(), "mine");
}

/// A broker that logs to a file, and so gives [`Broker`] no line to wait for.
struct Quiet(Child);

impl Drop for Quiet {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn the_log_is_appended_to_the_logfile() {
    let directory = tempfile::tempdir().unwrap();
    let [socket, logfile] = ["socket", "log"].map(|name| directory.path().join(name));
    fs::write(&logfile, "earlier\n").unwrap();
    let mut command = binary();
    command
        .args(["--shards", "1", "--port", "0", "--unixsocket"])
        .arg(&socket);
    let _broker = Quiet(command.arg("--logfile").arg(&logfile).spawn().unwrap());
    let log = || fs::read_to_string(&logfile).unwrap();
    eventually(|| log().contains("is listening on"));
    converse_over(&socket, "GET a");
    eventually(|| log().contains(r#"command="GET""#));
    assert!(log().starts_with("earlier\n"));
}
