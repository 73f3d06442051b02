//! The command line, the start-up line, and the one-line refusals to start.

use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Resource;
use rustix::thread::sched_getaffinity;

use crate::broker::{Broker, IO_URING_CALLS, Refusal, binary, block, free_port, limit};
use crate::info::field;

fn output_of(flag: &str) -> String {
    let output = binary().arg(flag).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn assert_refuses(port: u16, prepare: impl Fn(&mut Command), cause: &str, cure: &str) {
    let Err(Refusal { status, stderr }) = Broker::try_start(port, prepare) else {
        panic!("the broker started");
    };
    // A signal, such as an abort, leaves no code.
    assert!(matches!(status.code(), Some(1..)), "{status}: {stderr}");
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert!(stderr.contains(cause) && stderr.contains(cure), "{stderr}");
}

#[test]
fn help_lists_every_flag() {
    let help = output_of("--help");
    for flag in ["--bind", "--port", "--shards", "--help", "--version"] {
        assert!(help.contains(flag), "{flag} in {help}");
    }
}

#[test]
fn version_is_that_of_the_package() {
    let expected = format!("corecast {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(output_of("--version"), expected);
}

#[test]
fn the_start_up_line_gives_the_address_and_the_number_of_shards() {
    let broker = Broker::start_with(|c| _ = c.args(["--bind", "127.0.0.1", "--shards", "3"]));
    let end = format!("listening on 127.0.0.1:{} with 3 shards", broker.port);
    assert!(broker.first_line.ends_with(&end), "{}", broker.first_line);
    assert_eq!(broker.connect().ask("PING"), "+PONG\r\n");
}

#[test]
fn by_default_it_listens_on_loopback_with_a_shard_per_cpu() {
    let broker = Broker::start_with(|_| ());
    let (port, cpus) = (broker.port, thread::available_parallelism().unwrap());
    // The machine may have no IPv6.
    let line = broker.first_line.replace(&format!(" and [::1]:{port}"), "");
    let expected = format!("listening on 127.0.0.1:{port} with {cpus} shard");
    assert!(line.contains(&expected), "{line}");
}

#[test]
fn a_bad_flag_is_named() {
    let port = free_port();
    assert_refuses(
        port,
        |c| _ = c.arg("--shrads"),
        "shrads",
        "nearest is shards",
    );
    assert_refuses(port, |c| _ = c.arg("--shards=0"), "shards", "from 1 to");
}

#[test]
fn a_port_that_another_program_or_broker_has_is_refused() {
    let program = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let broker = Broker::start(1);
    for port in [program.local_addr().unwrap().port(), broker.port] {
        let cause = format!("127.0.0.1:{port}: Address");
        assert_refuses(port, |c| _ = c.arg("--shards=1"), &cause, "--port");
    }
}

fn assert_serves_on_plain_threads(cause: &str, prepare: impl Fn(&mut Command)) {
    let broker = Broker::start_with(|command| prepare(command.args(["--shards", "3"])));
    let line = broker.log_line_with("running on plain threads");
    assert!(line.contains(cause), "{line}");
    let (mut subscriber, mut publisher) = (broker.subscriber(&["a"]), broker.connect());
    // A core that has been idle this long would park in its executor.
    thread::sleep(Duration::from_millis(200));
    publisher.converse(&[("PUBLISH a x", ":1|")]);
    subscriber.expect("*3\r\n$7\r\nmessage\r\n$1\r\na\r\n$1\r\nx\r\n");
    assert_eq!(field(&publisher.ask("INFO"), "executor"), "threads");
    assert!(!broker.stop().concat().contains("plain threads"));
}

#[test]
fn it_uses_the_executor_where_it_can() {
    let is_blocked = std::env::var_os("CORECAST_BLOCK_IO_URING").is_some();
    let info = Broker::start(1).connect().ask("INFO");
    assert_eq!(
        field(&info, "executor"),
        if is_blocked { "threads" } else { "glommio" }
    );
}

#[test]
fn it_runs_with_a_low_memlock_limit() {
    let lower = |command: &mut Command| limit(command, Resource::Memlock, 64 << 10);
    // A filter that blocks io_uring is met before the limit is.
    let is_blocked = std::env::var_os("CORECAST_BLOCK_IO_URING").is_some();
    let cause = if is_blocked {
        "not permitted"
    } else {
        "locked-memory limit"
    };
    assert_serves_on_plain_threads(cause, lower);
}

#[test]
fn it_runs_where_io_uring_is_blocked() {
    // Container runtimes answer with either.
    for errno in [libc::EPERM, libc::ENOSYS] {
        assert_serves_on_plain_threads("io_uring", |c| block(c, IO_URING_CALLS, errno));
    }
    for &call in IO_URING_CALLS {
        assert_serves_on_plain_threads("io_uring", |c| block(c, &[call], libc::EPERM));
    }
}

#[test]
fn shards_are_pinned_if_they_fill_the_cpus_or_are_told_to() {
    let allowed = |status: &str| field(status, "Cpus_allowed_list").trim().to_owned();
    let all = allowed(&fs::read_to_string("/proc/thread-self/status").unwrap());
    let cpus = sched_getaffinity(None).unwrap().count();
    for (shards, setting, is_pinned) in [
        (cpus, "auto", true),
        (1, "auto", cpus == 1),
        (1, "yes", true),
        (cpus, "no", false),
    ] {
        let flags = ["--shards", &shards.to_string(), "--pin-shards", setting];
        let broker = Broker::start_with(|command| _ = command.args(flags));
        assert_eq!(
            broker.connect().figure("shards_pinned"),
            usize::from(is_pinned)
        );
        let own = allowed(&fs::read_to_string(broker.thread("core-0").join("status")).unwrap());
        let first = all.split([',', '-']).next().unwrap();
        assert_eq!(own, if is_pinned { first } else { &all }, "{flags:?}");
    }
}

#[test]
fn the_budget_follows_the_limits_of_the_process() {
    for resource in [Resource::Data, Resource::As] {
        let broker = Broker::start_with(|c| limit(c.arg("--shards=1"), resource, 800 << 20));
        assert_eq!(broker.connect().figure("client_budget"), 200 << 20);
    }
}
