//! What systemd hears from the broker, on a socket that stands in for it.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;

use rustix::process::{Resource, Signal};
use tempfile::TempDir;

use crate::broker::{Broker, PATIENCE, eventually, limit};

const READY: &str = "READY=1\n";
const ALIVE: &str = "WATCHDOG=1\n";

struct Manager {
    socket: UnixDatagram,
    directory: TempDir,
}

impl Manager {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let socket = UnixDatagram::bind(directory.path().join("notify")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket, directory }
    }

    /// Returns once the broker has said that it is ready.
    fn start(&self, prepare: impl Fn(&mut Command)) -> Broker {
        let broker = Broker::start_with(|command| {
            command.env("NOTIFY_SOCKET", self.directory.path().join("notify"));
            prepare(command.args(["--shards", "4"]));
        });
        assert_eq!(self.next(), READY);
        broker
    }

    fn next(&self) -> String {
        receive(&self.socket).expect("a notification")
    }

    /// What has been sent so far and not yet read.
    fn unread(&self) -> Vec<String> {
        self.socket.set_nonblocking(true).unwrap();
        let unread = std::iter::from_fn(|| receive(&self.socket)).collect();
        self.socket.set_nonblocking(false).unwrap();
        unread
    }
}

fn receive(socket: &UnixDatagram) -> Option<String> {
    let mut buffer = [0; 256];
    match socket.recv(&mut buffer) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => None,
        length => Some(String::from_utf8_lossy(&buffer[..length.unwrap()]).into()),
    }
}

fn with_watchdog(command: &mut Command) {
    let period = Duration::from_millis(200);
    command.env("WATCHDOG_USEC", period.as_micros().to_string());
}

/// One thread of the broker, held still until this is dropped. A signal would stop them all.
struct Frozen(libc::pid_t);

impl Frozen {
    fn thread(broker: &Broker, name: &str) -> Self {
        let tasks = fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap();
        let mut tasks = tasks.map(|task| task.unwrap().path());
        let task = tasks.find(|task| fs::read_to_string(task.join("comm")).unwrap().trim() == name);
        let id = task.as_ref().and_then(|task| task.file_name()?.to_str());
        let frozen = Self(id.unwrap().parse().unwrap());
        frozen.ptrace(libc::PTRACE_SEIZE).unwrap();
        frozen.ptrace(libc::PTRACE_INTERRUPT).unwrap();
        frozen
    }

    #[expect(unsafe_code)]
    fn ptrace(&self, request: libc::c_uint) -> io::Result<()> {
        // SAFETY: none of the requests that we make reads or writes through the pointers.
        match unsafe { libc::ptrace(request, self.0, null_mut::<()>(), null_mut::<()>()) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // Fails until the thread has come to its stop.
        eventually(|| self.ptrace(libc::PTRACE_DETACH).is_ok());
    }
}

#[test]
fn it_reports_being_ready_reloading_and_stopping() {
    let manager = Manager::new();
    let broker = manager.start(|command| _ = command.args(["--shutdown-timeout", "100"]));
    let mut client = broker.connect();

    broker.signal(Signal::HUP);
    let reloading = manager.next();
    let time = reloading.strip_prefix("RELOADING=1\nMONOTONIC_USEC=");
    assert!(time.is_some_and(|time| time.trim().parse::<u64>().is_ok()));
    assert_eq!(manager.next(), READY);
    client.converse(&[("PING", "+PONG|")]);

    broker.stop();
    assert_eq!(
        manager.unread(),
        ["STOPPING=1\nEXTEND_TIMEOUT_USEC=110000000\n"]
    );
}

#[test]
fn a_broker_that_cannot_listen_is_never_ready() {
    let (manager, rival) = (Manager::new(), Broker::start(1));
    let refused = Broker::try_start(rival.port, |command| {
        command.env("NOTIFY_SOCKET", manager.directory.path().join("notify"));
    });
    assert_eq!(refused.err().unwrap().status.code(), Some(1));
    assert_eq!(manager.unread(), [""; 0]);
}

#[test]
fn the_watchdog_is_fed_only_while_every_shard_responds() {
    const STUCK: &str = "a shard has stopped responding";
    let manager = Manager::new();
    let broker = manager.start(|command| with_watchdog(command.arg("--elastic-threads=no")));
    assert_eq!([manager.next(), manager.next()], [ALIVE; 2]);

    let frozen = Frozen::thread(&broker, "core-2");
    broker.log_line_with(STUCK);
    manager.unread();
    broker.log_line_with(STUCK);
    assert_eq!(manager.unread(), [""; 0]);

    drop(frozen);
    assert_eq!(manager.next(), ALIVE);
}

#[test]
fn the_watchdog_is_fed_when_descriptors_have_run_out() {
    const DESCRIPTORS: u64 = 100;
    let manager = Manager::new();
    let broker = manager.start(|command| {
        with_watchdog(command);
        limit(command, Resource::Nofile, DESCRIPTORS);
    });
    let mut operator = broker.connect();
    operator.converse(&[("CONFIG SET maxclients 1000", "+OK|")]);
    let _crowd: Vec<_> = (0..DESCRIPTORS).map(|_| broker.connect()).collect();
    broker.log_line_with("cannot accept connections");
    manager.unread();
    assert_eq!([manager.next(), manager.next()], [ALIVE; 2]);
}

#[test]
fn the_managers_socket_may_have_an_abstract_name() {
    let name = format!("corecast-test-{}", std::process::id());
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let _broker =
        Broker::start_with(|command| _ = command.env("NOTIFY_SOCKET", format!("@{name}")));
    assert_eq!(receive(&socket).unwrap(), READY);
}

#[test]
fn a_manager_that_cannot_be_reached_is_logged_and_clients_are_served() {
    let directory = tempfile::tempdir().unwrap();
    let absent = directory.path().join("absent");
    let broker = Broker::start_with(|command| _ = command.env("NOTIFY_SOCKET", &absent));
    broker.log_line_with("cannot notify systemd");
    broker.connect().converse(&[("PING", "+PONG|")]);
}
