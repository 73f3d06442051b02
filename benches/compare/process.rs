//! Runs a child process with a folder and a log of its own, and ends it on drop.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

const LOG: &str = "output.log";

pub struct Process {
    name: String,
    child: Child,
    folder: TempDir,
}

impl Process {
    pub fn start(program: &Path, arguments: &[String]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let log = File::create(folder.path().join(LOG))?;
        let name = program.display().to_string();
        let child = Command::new(program)
            .args(arguments)
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        Ok(Self {
            name,
            child,
            folder,
        })
    }

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    /// If the process has ended, the error holds the last lines of its log.
    pub fn check_alive(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else {
            return Ok(());
        };
        let log = fs::read(self.folder.path().join(LOG))?;
        let log = String::from_utf8_lossy(&log);
        let lines = Vec::from_iter(log.lines());
        let log_tail = lines[lines.len().saturating_sub(3)..].join(" / ");
        bail!("{} ended ({status}): {log_tail}", self.name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Killing and waiting fail only if the process has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Splits a command line in which no argument has a space.
pub fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}
