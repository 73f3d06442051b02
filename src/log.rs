//! The log. A thread of its own writes it, so that a full pipe or a slow disk never stalls a core.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

use crate::config::{Config, LogLevel};

/// While this many lines wait to be written, new ones are dropped.
const MAX_WAITING_LINES: usize = 4096;
const MAX_FLUSH_TIME: Duration = Duration::from_secs(2);

static LEVEL: OnceLock<reload::Handle<LevelFilter, Registry>> = OnceLock::new();
/// Set before any core starts. It orders nothing else.
static HIDES_USER_DATA: AtomicBool = AtomicBool::new(false);

/// Starts the process's one log.
pub fn start(config: &Config) -> FlushOnDrop {
    HIDES_USER_DATA.store(config.hide_user_data_from_log, Ordering::Relaxed);
    let (output, failure): (Box<dyn Write + Send>, _) =
        match config.logfile.as_deref().map(LogFile::open) {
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
    let lines = fmt::layer()
        .with_target(false)
        .with_ansi(false)
        .with_writer(writer);
    tracing_subscriber::registry()
        .with(level)
        .with(lines)
        .init();
    // A distribution's redis.conf names a directory that only its Redis package creates.
    if let Some(failure) = failure {
        tracing::warn!("{failure}; logging to standard output");
    }
    FlushOnDrop(Some(guard))
}

/// Does nothing if the log was never started.
pub fn set_level(level: LogLevel) {
    if let Some(handle) = LEVEL.get() {
        handle.reload(filter(level)).expect("the log never ends");
    }
}

/// How text that a client chose goes into a line: quoted and escaped, or not at all.
pub fn user_data(text: &[u8]) -> String {
    if HIDES_USER_DATA.load(Ordering::Relaxed) {
        "(hidden)".into()
    } else {
        format!("\"{}\"", text.escape_ascii())
    }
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

/// Writes out the lines that still wait, and ends the log.
#[must_use]
pub struct FlushOnDrop(Option<WorkerGuard>);

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        // When its queue is full the guard says so on standard output, which may be the very
        // pipe that is stuck. That must not keep the process from ending.
        let guard = self.0.take();
        let (flushing, flushed) = mpsc::channel::<()>();
        _ = thread::Builder::new().spawn(move || drop((guard, flushing)));
        _ = flushed.recv_timeout(MAX_FLUSH_TIME);
    }
}

/// Opened anew for each line, as Redis's is, so that rotating it takes no signal.
struct LogFile {
    path: PathBuf,
    /// Serves while the path cannot be opened, as when descriptors have run out.
    latest: File,
}

impl LogFile {
    fn open(path: &Path) -> Result<Self, String> {
        let latest = File::options().append(true).create(true).open(path);
        let latest =
            latest.map_err(|cause| format!("cannot open the logfile {path:?}: {cause}"))?;
        let path = path.into();
        Ok(Self { path, latest })
    }
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Ok(reopened) = Self::open(&self.path) {
            *self = reopened;
        }
        self.latest.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.latest.flush()
    }
}
