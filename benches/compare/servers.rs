//! Lists the kinds of server, and finds their programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use corecast_loadgen::report::text::printable;

use crate::column::Column;

/// Which builds of corecast to run.
#[derive(Args)]
pub struct Builds {
    /// The corecast binary under test [default: the one built with this benchmark]
    #[arg(long, global = true, value_name = "PATH")]
    corecast: Option<PathBuf>,

    /// Another corecast binary, which replaces the peers in the headline table and the sweep
    #[arg(long, global = true, value_name = "PATH")]
    pub baseline: Option<PathBuf>,
}

impl Builds {
    /// The one server that corecast is set against where a table has a single peer.
    pub fn reference(&self) -> Kind {
        match self.baseline {
            Some(_) => Kind::Baseline,
            None => Kind::Redis,
        }
    }

    fn path(&self, kind: Kind) -> Option<&Path> {
        let built = Path::new(env!("CARGO_BIN_EXE_corecast"));
        match kind {
            Kind::Corecast => Some(self.corecast.as_deref().unwrap_or(built)),
            Kind::Baseline => self.baseline.as_deref(),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    Corecast,
    /// The build of corecast that `--baseline` names.
    #[value(skip)]
    Baseline,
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
            Self::Baseline => "baseline",
            Self::Redis => "Redis",
            Self::RedisIo => "Redis io-threads 2",
            Self::Valkey => "Valkey",
            Self::ValkeyIo => "Valkey io-threads 2",
            Self::Nats => "NATS",
        }
    }

    pub fn has_io_threads(self) -> bool {
        matches!(self, Self::RedisIo | Self::ValkeyIo)
    }

    /// The program's name, and how its `--version` begins.
    fn program(self) -> (&'static str, &'static str) {
        match self {
            Self::Corecast | Self::Baseline => ("corecast", "corecast"),
            Self::Redis | Self::RedisIo => ("redis-server", "Redis"),
            Self::Valkey | Self::ValkeyIo => ("valkey-server", "Valkey"),
            Self::Nats => ("nats-server", "nats-server"),
        }
    }
}

/// The servers that a comparison can run.
pub struct Inventory {
    pub servers: Vec<Server>,
    /// The programs that are not on `PATH`.
    pub missing: Vec<&'static str>,
}

impl Inventory {
    pub fn find(builds: &Builds, is_wanted: impl Fn(Kind) -> bool) -> Result<Self> {
        let (mut servers, mut missing) = (Vec::new(), Vec::new());
        for &kind in Kind::value_variants().iter().filter(|&&k| is_wanted(k)) {
            match Server::find(kind, builds)? {
                Some(server) => servers.push(server),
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

    /// Finds all of `kinds` or fails, for a comparison that means nothing without one of them.
    pub fn require(builds: &Builds, kinds: &[Kind]) -> Result<Self> {
        let find = |&kind: &Kind| {
            let (name, program) = (kind.name(), kind.program().0);
            Server::find(kind, builds)?
                .with_context(|| format!("this needs {name}: put {program} on PATH"))
        };
        Ok(Self {
            servers: kinds.iter().map(find).collect::<Result<_>>()?,
            missing: Vec::new(),
        })
    }

    pub fn get(&self, kind: Kind) -> Result<&Server> {
        let found = self.servers.iter().find(|server| server.kind == kind);
        found.with_context(|| format!("{} is not in the inventory", kind.name()))
    }

    pub fn in_column(&self, column: Column) -> Vec<&Server> {
        let fits = |server: &&Server| column == Column::B || !server.kind.has_io_threads();
        self.servers.iter().filter(fits).collect()
    }
}

pub struct Server {
    pub kind: Kind,
    pub version: String,
    pub program: PathBuf,
}

impl Server {
    /// Goes by the version as well as the name, because Valkey installs a `redis-server` too.
    /// A missing peer gives `None`. A build of corecast that does not run is an error.
    fn find(kind: Kind, builds: &Builds) -> Result<Option<Self>> {
        let (name, signature) = kind.program();
        let found = match builds.path(kind) {
            Some(path) => Some(identify(path, signature).with_context(|| {
                format!(
                    "`{} --version` failed, or is not corecast's",
                    path.display()
                )
            })?),
            None => find_program(name, signature),
        };
        Ok(found.map(|(program, version)| Self {
            kind,
            version,
            program,
        }))
    }

    pub fn is_corecast(&self) -> bool {
        self.kind == Kind::Corecast
    }
}

/// The first program of this name on `PATH` whose `--version` starts so, and that version.
pub fn find_program(name: &str, signature: &str) -> Option<(PathBuf, String)> {
    env::split_paths(&env::var_os("PATH")?)
        .find_map(|folder| identify(&folder.join(name), signature))
}

/// The program's absolute path and its version, if the version starts with `signature`.
fn identify(program: &Path, signature: &str) -> Option<(PathBuf, String)> {
    let program = std::path::absolute(program).ok()?;
    let version = version_of(&program).filter(|text| text.starts_with(signature))?;
    Some((program, version))
}

fn version_of(program: &Path) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let first_line = text.lines().next().filter(|_| output.status.success())?;
    Some(printable(first_line))
}
