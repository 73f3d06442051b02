//! `daemonize yes`: goes to the background, and lets the starter go on once the broker listens.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::process::parent_id;
use std::{env, process};

use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use crate::config::Config;

/// What container runtimes put in front of a program. They end when their one child does.
const CONTAINER_INITS: [&str; 5] = [
    "catatonit",
    "docker-init",
    "dumb-init",
    "podman-init",
    "tini",
];

/// The background process's way to the one that waits for it.
pub struct Daemon {
    starter: PipeWriter,
    null: File,
}

impl Daemon {
    /// Returns only in the process that is to serve. It must be called before any thread starts.
    #[expect(unsafe_code)]
    pub fn start(config: &Config) -> io::Result<Option<Self>> {
        if !config.daemonize || is_supervised() {
            return Ok(None);
        }
        let null = File::options().read(true).write(true).open("/dev/null")?;
        let (mut readiness, starter) = io::pipe()?;
        // SAFETY: there is no other thread, so the child finds no lock held.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                rustix::process::setsid()?;
                Ok(Some(Self { starter, null }))
            }
            _ => {
                drop(starter);
                // A child that fails says why on the standard error that we share.
                process::exit(readiness.read_exact(&mut [0]).is_err().into())
            }
        }
    }

    /// Also lets go of the standard streams, since a script may be reading them to their end.
    pub fn release_starter(mut self) -> io::Result<()> {
        dup2_stdin(&self.null)?;
        dup2_stdout(&self.null)?;
        dup2_stderr(&self.null)?;
        // The broker goes on even if the starter has been killed.
        _ = self.starter.write_all(&[0]);
        Ok(())
    }
}

/// Whether the end of this process would be taken for the end of the service.
fn is_supervised() -> bool {
    let is_under_init = parent_id() == 1
        && fs::read_to_string("/proc/1/comm").is_ok_and(|n| CONTAINER_INITS.contains(&n.trim()));
    env::var_os("NOTIFY_SOCKET").is_some() || process::id() == 1 || is_under_init
}
