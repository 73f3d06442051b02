//! Starts the binary, reads its log, and ends it with the test.

use std::io::{BufRead, BufReader, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::raw::Raw;

/// Only turns a hang into a failure. No test expects anything to be quick.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const IO_URING_CALLS: &[i64] = &[
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
];
const START_ATTEMPTS: usize = 40;

pub struct Broker {
    child: Child,
    log: Receiver<String>,
    pub port: u16,
    pub first_line: String,
}

/// How a process ended that never came to listen.
#[derive(Debug)]
pub struct Refusal {
    pub status: ExitStatus,
    pub stderr: String,
}

impl Broker {
    /// Each shard has its own thread.
    pub fn start(shards: usize) -> Self {
        let flags = ["--shards", &shards.to_string(), "--elastic-threads", "no"];
        Self::start_with(|command| _ = command.args(flags))
    }

    pub fn start_with(prepare: impl Fn(&mut Command)) -> Self {
        for _ in 0..START_ATTEMPTS {
            match Self::try_start(free_port(), &prepare) {
                Ok(broker) => return broker,
                // Another test may take the port first.
                Err(Refusal { stderr, .. }) if stderr.contains("cannot listen") => {
                    eprintln!("trying again after: {stderr}");
                    thread::sleep(Duration::from_millis(250));
                }
                Err(refusal) => panic!("the broker did not start: {refusal:?}"),
            }
        }
        panic!("the broker did not start in {START_ATTEMPTS} attempts");
    }

    pub fn try_start(port: u16, prepare: impl Fn(&mut Command)) -> Result<Self, Refusal> {
        let mut command = binary();
        command.args(["--port", &port.to_string()]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        prepare(&mut command);
        let mut child = command.spawn().expect("the binary runs");
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (lines, log) = mpsc::channel();
        thread::spawn(move || {
            (stdout.lines().map_while(Result::ok)).try_for_each(|l| lines.send(l))
        });
        let mut broker = Self {
            child,
            log,
            port,
            first_line: String::new(),
        };
        match broker.log.recv_timeout(PATIENCE) {
            Ok(line) => broker.first_line = line,
            Err(RecvTimeoutError::Timeout) => panic!("the broker neither listens nor exits"),
            Err(RecvTimeoutError::Disconnected) => {
                let stderr = broker.stderr();
                let status = broker.child.wait().unwrap();
                return Err(Refusal { status, stderr });
            }
        }
        Ok(broker)
    }

    /// While several threads are active, successive connections go to different cores.
    pub fn connect(&self) -> Raw {
        Raw::connect(self.port)
    }

    /// A RESP2 connection whose subscription has been acked.
    pub fn subscriber(&self, channels: &[&str]) -> Raw {
        let mut subscriber = self.connect();
        subscriber.subscribe(channels);
        subscriber
    }

    /// The next line in the log that holds `text`.
    pub fn log_line_with(&self, text: &str) -> String {
        let mut lines = std::iter::repeat_with(|| self.next_log_line());
        lines.find(|line| line.contains(text)).unwrap()
    }

    /// Ends the broker with SIGTERM, and returns the rest of its log.
    pub fn stop(mut self) -> Vec<String> {
        self.signal(Signal::TERM);
        assert!(self.child.wait().unwrap().success());
        self.log.iter().collect()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for the broker to exit with status 0, and returns the rest of its log.
    #[track_caller]
    pub fn expect_exit(mut self) -> String {
        eventually(|| self.has_exited());
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
        self.log.iter().collect::<Vec<_>>().join("\n")
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The folder in `/proc` of the thread with this name.
    pub fn thread(&self, name: &str) -> PathBuf {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        // The executor's helper inherits its name, and comes later.
        let mut threads: Vec<_> = threads.map(|thread| thread.unwrap().path()).collect();
        threads.retain(|path| {
            fs::read_to_string(path.join("comm")).is_ok_and(|comm| comm.trim() == name)
        });
        threads.swap_remove(0)
    }

    /// A size from the kernel's account of the process, such as `VmRSS`.
    pub fn memory_bytes(&self, name: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let kib = crate::info::field(&status, name)
            .trim_end_matches("kB")
            .trim();
        kib.parse::<usize>().unwrap() << 10
    }

    pub fn next_log_line(&self) -> String {
        self.log.recv_timeout(PATIENCE).expect("a line in the log")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the process to end.
    fn stderr(&mut self) -> String {
        let mut text = String::new();
        if let Some(mut stderr) = self.child.stderr.take() {
            _ = stderr.read_to_string(&mut text);
        }
        text
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        // Shown only if the test fails.
        eprint!("{}", self.stderr());
    }
}

pub fn binary() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_corecast"));
    if env::var_os("CORECAST_BLOCK_IO_URING").is_some() {
        block(&mut command, IO_URING_CALLS, libc::EPERM);
    }
    command
}

/// Has these system calls fail.
pub fn block(command: &mut Command, calls: &[i64], errno: i32) {
    let filter = SeccompFilter::new(
        calls.iter().map(|&call| (call, Vec::new())).collect(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno.cast_unsigned()),
        env::consts::ARCH.try_into().unwrap(),
    );
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    before_exec(command, move || {
        seccompiler::apply_filter(&program).map_err(|_| io::Error::last_os_error())
    });
}

pub fn free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.local_addr().unwrap().port()
}

pub fn at_1_and_4_shards(test: impl Fn(&Broker)) {
    at_1_and_4_shards_with(&[], |broker| test(&broker));
}

/// Four shards are tried twice: sharing a thread while that keeps up, and on a thread each.
pub fn at_1_and_4_shards_with(flags: &[&str], test: impl Fn(Broker)) {
    for (shards, is_elastic) in [("1", "yes"), ("4", "yes"), ("4", "no")] {
        let threading = ["--shards", shards, "--elastic-threads", is_elastic];
        eprintln!("with {threading:?}");
        test(Broker::start_with(|command| {
            _ = command.args(threading).args(flags)
        }));
    }
}

/// For what the broker learns by itself, such as a disconnect, and so at no fixed point.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Lowers the hard limit too, since the broker raises the soft one to it.
pub fn limit(command: &mut Command, resource: Resource, value: u64) {
    let (current, maximum) = (Some(value), Some(value));
    let lower = move || Ok(setrlimit(resource, Rlimit { current, maximum })?);
    before_exec(command, lower);
}

/// `action` may only make system calls: it must neither allocate nor lock.
#[expect(unsafe_code)]
pub fn before_exec(
    command: &mut Command,
    action: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) {
    // SAFETY: the callers' actions are bare system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(action) };
}
