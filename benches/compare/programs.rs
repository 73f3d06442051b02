//! Runs third-party clients as the load. Each publishes until it is ended, and the rate is that at
//! which a subscriber of the bench's own receives the messages.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::client::{ACK_LINES, Client, request};
use crate::deployment::Deployment;
use crate::process::{Process, words};
use crate::sample::Sample;
use crate::servers::find_program;
use crate::timing::Timing;

const CHANNEL: &str = "load.0";
const PAYLOAD_BYTES: usize = 48;
const MESSAGE_LINES: f64 = 7.0;
/// Does what Laravel's broadcaster does.
const BROADCAST: &str = "for i = 2, #ARGV do redis.call('publish', ARGV[i], ARGV[1]) end";

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    RedisBenchmark {
        clients: usize,
        pipeline: usize,
    },
    /// redis-benchmark, sending `BROADCAST`.
    Broadcasts {
        clients: usize,
    },
    RedisPy {
        pipeline: usize,
    },
}

impl Program {
    pub fn locate(self, python: &Path) -> Result<PathBuf> {
        match self {
            Self::RedisBenchmark { .. } | Self::Broadcasts { .. } => {
                let found = find_program("redis-benchmark", "redis-benchmark");
                Ok(found.context("redis-benchmark is not on PATH")?.0)
            }
            Self::RedisPy { .. } => {
                // Python will run in another folder, so its path must be absolute.
                let python = std::path::absolute(python)?;
                let import = Command::new(&python).args(["-c", "import redis"]).output();
                ensure!(
                    import.is_ok_and(|output| output.status.success()),
                    "{} has no redis-py: run tests/interop/install, or give --python",
                    python.display()
                );
                Ok(python)
            }
        }
    }

    pub fn run(self, executable: &Path, server: &Deployment, timing: Timing) -> Result<Sample> {
        let mut listener = Client::connect(server.port)?;
        listener.call(&request(&format!("SUBSCRIBE {CHANNEL}")), ACK_LINES)?;
        let mut process = Process::start(executable, &self.arguments(server.port))?;
        let mut receive = || Ok(listener.read_lines()? as f64 / MESSAGE_LINES);
        // The clock starts with the first message, however long the program takes to load.
        let sample = receive().and_then(|_| timing.time(server.pids(), &[process.pid()], receive));
        process.check_alive()?;
        sample
    }

    fn arguments(self, port: u16) -> Vec<String> {
        let payload = "x".repeat(PAYLOAD_BYTES);
        let message = format!("{CHANNEL} {payload}");
        let benchmark = |clients, pipeline| {
            words(&format!(
                "-h 127.0.0.1 -p {port} -c {clients} -P {pipeline} -n 1000000000 -l -q"
            ))
        };
        match self {
            Self::RedisBenchmark { clients, pipeline } => [
                benchmark(clients, pipeline),
                words(&format!("PUBLISH {message}")),
            ]
            .concat(),
            Self::Broadcasts { clients } => {
                let request = ["EVAL", BROADCAST, "0", &payload, CHANNEL].map(String::from);
                [benchmark(clients, 1), request.into()].concat()
            }
            Self::RedisPy { pipeline } => {
                let script = vec!["-c".into(), include_str!("redis_py.py").into()];
                [script, words(&format!("{port} {message} {pipeline}"))].concat()
            }
        }
    }
}
