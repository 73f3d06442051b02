//! The command line, the start-up line, and the one-line refusals to start.

use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::{env, io, thread};

use rustix::process::Resource;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::broker::{Broker, Refusal, before_exec, binary, free_port, limit};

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

#[test]
fn a_low_memlock_limit_is_refused() {
    let lower = |command: &mut Command| limit(command, Resource::Memlock, 64 << 10);
    assert_refuses(free_port(), lower, "locked-memory limit", "ulimit -l");
}

#[test]
fn blocked_io_uring_is_refused() {
    // Container runtimes answer with either.
    for errno in [libc::EPERM, libc::ENOSYS] {
        let filter = SeccompFilter::new(
            [(libc::SYS_io_uring_setup, Vec::new())].into(),
            SeccompAction::Allow,
            SeccompAction::Errno(errno.cast_unsigned()),
            env::consts::ARCH.try_into().unwrap(),
        );
        let program: BpfProgram = filter.unwrap().try_into().unwrap();
        let block = |command: &mut Command| {
            let program = program.clone();
            before_exec(command, move || {
                seccompiler::apply_filter(&program).map_err(|_| io::Error::last_os_error())
            });
        };
        assert_refuses(free_port(), block, "io_uring is not available", "seccomp");
    }
}
