//! The log. A thread of its own writes it, so that a full pipe or a slow disk never stalls a core.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

use crate::config::{Config, LogLevel};

/// While this many lines wait to be written, new ones are dropped.
const MAX_WAITING_LINES: usize = 4096;

static LEVEL: OnceLock<reload::Handle<LevelFilter, Registry>> = OnceLock::new();

/// Starts the process's one log. Dropping the guard writes out the lines that still wait.
pub fn start(config: &Config) -> WorkerGuard {
    let (output, failure): (Box<dyn Write + Send>, _) = match config.logfile.as_deref().map(open) {
        Some(Ok(file)) => (Box::new(file), None),
        other => (Box::new(io::stdout()), other.and_then(Result::err)),
    };
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_WAITING_LINES)
        .lossy(true)
        .thread_name("log")
        .finish(output);
    let (level, handle) = reload::Layer::new(filter(config.loglevel));
    LEVEL.set(handle).expect("the log starts once");
    let lines = fmt::layer().with_target(false).with_writer(writer);
    tracing_subscriber::registry()
        .with(level)
        .with(lines)
        .init();
    // A distribution's redis.conf names a directory that only its Redis package creates.
    if let Some(failure) = failure {
        tracing::warn!("{failure}; logging to standard output");
    }
    guard
}

/// Does nothing if the log was never started.
pub fn set_level(level: LogLevel) {
    if let Some(handle) = LEVEL.get() {
        handle.reload(filter(level)).expect("the log never ends");
    }
}

fn open(path: &Path) -> Result<File, String> {
    let file = File::options().append(true).create(true).open(path);
    file.map_err(|cause| format!("cannot open the logfile {path:?}: {cause}"))
}

fn filter(level: LogLevel) -> LevelFilter {
    match level {
        LogLevel::Debug => LevelFilter::TRACE,
        LogLevel::Verbose => LevelFilter::DEBUG,
        LogLevel::Notice => LevelFilter::INFO,
        LogLevel::Warning => LevelFilter::WARN,
        LogLevel::Nothing => LevelFilter::OFF,
    }
}
