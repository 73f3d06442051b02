//! Finds the servers, and starts and stops them. Each runs with its defaults, less persistence.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use corecast_loadgen::Protocol;
use corecast_loadgen::report::text::printable;
use tempfile::TempDir;

use crate::workloads::Column;

const START_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    Corecast,
    Redis,
    /// Redis with io-threads 2, in column B only
    RedisIo,
    Valkey,
    /// Valkey with io-threads 2, in column B only
    ValkeyIo,
    Nats,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Corecast => "corecast",
            Self::Redis => "Redis",
            Self::RedisIo => "Redis io-threads 2",
            Self::Valkey => "Valkey",
            Self::ValkeyIo => "Valkey io-threads 2",
            Self::Nats => "NATS",
        }
    }

    pub fn protocol(self) -> Protocol {
        match self {
            Self::Nats => Protocol::Nats,
            _ => Protocol::Resp2,
        }
    }

    fn has_io_threads(self) -> bool {
        matches!(self, Self::RedisIo | Self::ValkeyIo)
    }

    /// The program's name, and how its `--version` begins.
    fn program(self) -> (&'static str, &'static str) {
        match self {
            Self::Corecast => (env!("CARGO_BIN_EXE_corecast"), ""),
            Self::Redis | Self::RedisIo => ("redis-server", "Redis"),
            Self::Valkey | Self::ValkeyIo => ("valkey-server", "Valkey"),
            Self::Nats => ("nats-server", "nats-server"),
        }
    }

    fn arguments(self, port: u16, column: Column) -> Vec<String> {
        let port = port.to_string();
        let shards = column.cpus().to_string();
        let mut arguments = match self {
            Self::Corecast => vec!["--bind", "127.0.0.1", "--port", &port, "--shards", &shards],
            Self::Nats => vec!["--addr", "127.0.0.1", "--port", &port],
            _ => vec!["--bind", "127.0.0.1", "--port", &port, "--save", ""],
        };
        if self.has_io_threads() {
            arguments.extend(["--io-threads", "2"]);
        }
        arguments.into_iter().map(String::from).collect()
    }
}

pub struct Roster {
    pub servers: Vec<Server>,
    /// The programs that are not on `PATH`.
    pub missing: Vec<&'static str>,
}

impl Roster {
    pub fn find(is_wanted: impl Fn(Kind) -> bool) -> Result<Self> {
        let (mut servers, mut missing) = (Vec::new(), Vec::new());
        for &kind in Kind::value_variants().iter().filter(|&&k| is_wanted(k)) {
            match Server::find(kind) {
                Some(server) => servers.push(server),
                None if kind == Kind::Corecast => bail!("`corecast --version` failed"),
                None => missing.push(kind.program().0),
            }
        }
        missing.dedup();
        for program in &missing {
            eprintln!("{program} was not found on PATH, and is left out.");
        }
        ensure!(!servers.is_empty(), "there is no server to run");
        Ok(Self { servers, missing })
    }

    pub fn in_column(&self, column: Column) -> Vec<&Server> {
        let fits = |server: &&Server| column == Column::B || !server.kind.has_io_threads();
        self.servers.iter().filter(fits).collect()
    }
}

pub struct Server {
    pub kind: Kind,
    pub version: String,
    program: PathBuf,
}

impl Server {
    /// Goes by the version as well as the name, because Valkey installs a `redis-server` too.
    fn find(kind: Kind) -> Option<Self> {
        let (name, signature) = kind.program();
        let search_path = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&search_path).find_map(|folder| {
            let program = std::path::absolute(folder.join(name)).ok()?;
            let version = version_of(&program).filter(|text| text.starts_with(signature))?;
            Some(Self {
                kind,
                version,
                program,
            })
        })
    }

    pub fn is_corecast(&self) -> bool {
        self.kind == Kind::Corecast
    }

    /// Starts a fresh process in an empty folder, and waits until it listens.
    pub fn start(&self, column: Column) -> Result<Running> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        let folder = tempfile::tempdir()?;
        let log = File::create(folder.path().join(Running::LOG))?;
        let child = Command::new(&self.program)
            .args(self.kind.arguments(port, column))
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start {}", self.program.display()))?;
        let mut running = Running {
            port,
            child,
            folder,
        };
        let started = Instant::now();
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            running.check_alive()?;
            let is_late = started.elapsed() > START_TIMEOUT;
            ensure!(!is_late, "not listening after {START_TIMEOUT:?}");
            thread::sleep(Duration::from_millis(5));
        }
        Ok(running)
    }
}

fn version_of(program: &Path) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let first_line = text.lines().next().filter(|_| output.status.success())?;
    Some(printable(first_line))
}

/// A server's process, which ends when this is dropped.
pub struct Running {
    pub port: u16,
    child: Child,
    folder: TempDir,
}

impl Running {
    const LOG: &str = "server.log";

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    /// If the process has ended, the error holds the last lines of its log.
    pub fn check_alive(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else {
            return Ok(());
        };
        let log = fs::read(self.folder.path().join(Self::LOG))?;
        let log = String::from_utf8_lossy(&log);
        let lines = Vec::from_iter(log.lines());
        let last_words = lines[lines.len().saturating_sub(3)..].join(" / ");
        bail!("the server ended ({status}): {last_words}")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // These fail only if the process has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
