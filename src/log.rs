//! The log. A thread of its own writes it, so that a full pipe or a slow disk never stalls a core.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{env, thread};

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Registry, fmt, reload};

use crate::config::{Config, LogLevel};

/// While this many lines wait to be written, new ones are dropped.
const MAX_WAITING_LINES: usize = 4096;
const MAX_FLUSH_TIME: Duration = Duration::from_secs(2);
/// journald splits a line of 48 KiB, and a client must not choose how the second part begins.
const MAX_USER_DATA_BYTES: usize = 256;

static LEVEL: OnceLock<reload::Handle<LevelFilter, Registry>> = OnceLock::new();
static DROPPED_LINES: OnceLock<ErrorCounter> = OnceLock::new();
/// Relaxed is enough: the flag is set before any core starts.
static HIDES_USER_DATA: AtomicBool = AtomicBool::new(false);

/// Starts the process's one log. A daemon is about to lose its standard streams.
pub fn start(config: &Config, is_daemon: bool) -> FlushOnDrop {
    HIDES_USER_DATA.store(config.hide_user_data_from_log, Ordering::Relaxed);
    let (output, format, failure): (Box<dyn Write + Send>, _, _) =
        match config.logfile.as_deref().map(LogFile::open) {
            Some(Ok(file)) => (Box::new(file), LineFormat::Plain, None),
            other => (
                Box::new(io::stdout()),
                LineFormat::for_stdout(),
                other.and_then(Result::err),
            ),
        };
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_WAITING_LINES)
        .lossy(true)
        .thread_name("log")
        .finish(output);
    let (level, handle) = reload::Layer::new(filter(config.loglevel));
    LEVEL.set(handle).expect("the log starts once");
    DROPPED_LINES.get_or_init(|| writer.error_counter());
    // The NATS client's own lines repeat ours, and can quote passwords and messages.
    let is_ours = filter_fn(|event| !event.target().starts_with("async_nats"));
    let lines = fmt::layer()
        .event_format(format)
        .with_writer(writer)
        .with_filter(is_ours);
    tracing_subscriber::registry()
        .with(level)
        .with(lines)
        .init();
    // A distribution's redis.conf names a directory that only its Redis package creates.
    match failure {
        // The log's thread might write this only after the streams are gone.
        Some(failure) if is_daemon => {
            let consequence = "the log will be discarded, because daemonize is on";
            _ = writeln!(io::stderr(), "corecast: {failure}; {consequence}");
        }
        Some(failure) => tracing::warn!("{failure}; logging to standard output"),
        None => {}
    }
    FlushOnDrop(Some(guard))
}

/// Does nothing if the log was never started.
pub fn set_level(level: LogLevel) {
    if let Some(handle) = LEVEL.get() {
        handle.reload(filter(level)).expect("the log never ends");
    }
}

/// How many lines have found the queue full.
pub fn dropped_lines() -> usize {
    DROPPED_LINES.get().map_or(0, ErrorCounter::dropped_lines)
}

/// How text that a client chose goes into a line: quoted, escaped and cut short, or not at all.
pub fn user_data(text: &[u8]) -> String {
    if HIDES_USER_DATA.load(Ordering::Relaxed) {
        "(hidden)".into()
    } else {
        let (shown, rest) = text.split_at(text.len().min(MAX_USER_DATA_BYTES));
        let ellipsis = if rest.is_empty() { "" } else { "..." };
        format!("\"{}\"{ellipsis}", shown.escape_ascii())
    }
}

/// Lets so many lines of one sort into the log in each period, which starts with its first line.
pub struct RateLimiter {
    lines: usize,
    period: Duration,
    period_end: Duration,
    count: usize,
    summary: fn(usize),
}

impl RateLimiter {
    pub fn new(lines: usize, period: Duration) -> Self {
        Self {
            lines,
            period,
            period_end: Duration::ZERO,
            count: 0,
            summary: drop,
        }
    }

    /// Has `summary` log the number of lines that a period has left out, if there are any.
    pub fn with_summary(self, summary: fn(usize)) -> Self {
        Self { summary, ..self }
    }

    /// Counts a line, and returns whether to log it.
    pub fn allows(&mut self, now: Duration) -> bool {
        self.tick(now);
        if self.count == 0 {
            self.period_end = now + self.period;
        }
        self.count += 1;
        self.count <= self.lines
    }

    /// Ends the period if its time is up. Without this, its summary waits for the next line.
    pub fn tick(&mut self, now: Duration) {
        if now >= self.period_end
            && let left_out @ 1.. = std::mem::take(&mut self.count).saturating_sub(self.lines)
        {
            (self.summary)(left_out);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.count == 0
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

/// In both formats an event is one line, whatever its text holds.
enum LineFormat {
    /// Begins with the time and the level.
    Plain,
    /// Begins with a syslog priority, which journald takes off. It notes the time itself.
    Journal,
}

impl LineFormat {
    /// `JOURNAL_STREAM` alone proves nothing: it is inherited when the output is redirected.
    fn for_stdout() -> Self {
        let stdout = io::stdout().as_fd().try_clone_to_owned();
        let stdout = stdout.and_then(|stdout| File::from(stdout).metadata());
        match (env::var("JOURNAL_STREAM"), stdout) {
            (Ok(journal), Ok(stdout))
                if journal == format!("{}:{}", stdout.dev(), stdout.ino()) =>
            {
                Self::Journal
            }
            _ => Self::Plain,
        }
    }
}

impl<S, N> FormatEvent<S, N> for LineFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut line: Writer,
        event: &Event,
    ) -> std::fmt::Result {
        let level = *event.metadata().level();
        match self {
            Self::Plain => {
                SystemTime.format_time(&mut line)?;
                write!(line, " {level:>5} ")?;
            }
            Self::Journal => write!(line, "<{}>", syslog_priority(level))?,
        }
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        for character in text.chars() {
            if character.is_control() {
                write!(line, "{}", character.escape_default())?;
            } else {
                line.write_char(character)?;
            }
        }
        writeln!(line)
    }
}

fn syslog_priority(level: Level) -> libc::c_int {
    match level {
        Level::ERROR => libc::LOG_ERR,
        Level::WARN => libc::LOG_WARNING,
        Level::INFO => libc::LOG_INFO,
        Level::DEBUG | Level::TRACE => libc::LOG_DEBUG,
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

/// The file is opened anew for each line, as Redis's is, so that rotating it takes no signal.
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
