//! SLOWLOG, and LATENCY, which has no events to report.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::redaction::{self, Limits};
use super::{Arguments, Context, Error};
use crate::catalog::Command;
use crate::resp::parse_integer;
use crate::server::Server;
use crate::server::diagnostics::SlowCommand;

/// Redis's.
const LIMITS: Limits = Limits {
    words: 32,
    word_bytes: 128,
};
const DEFAULT_COUNT: usize = 10;

/// A command that was quick on its own core, and whose query on all cores may yet make it slow.
pub struct PendingQuery {
    server: Arc<Server>,
    slow_time: Duration,
    entry: OnceLock<SlowCommand>,
}

impl PendingQuery {
    pub fn begin(cx: &mut Context) -> Arc<Self> {
        let query = Arc::new(Self {
            server: Arc::clone(&cx.core.server),
            slow_time: cx.core.slow_time,
            entry: OnceLock::new(),
        });
        // A command that goes on after a pause is no longer timed.
        cx.pending_query = cx.timed.map(|_| Arc::clone(&query));
        query
    }

    pub fn time<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        let started = self.server.now();
        (work(), self.server.now() - started)
    }

    pub fn finish(&self, query_time: Duration) {
        if let Some(entry) = self.entry.get()
            && let duration = entry.duration + query_time
            && duration >= self.slow_time
        {
            push(
                &self.server,
                SlowCommand {
                    duration,
                    ..entry.clone()
                },
            );
        }
    }
}

/// Call for each command that has been timed.
#[inline]
pub fn review(cx: &mut Context, command: &Command, request: &[u8], duration: Duration) {
    let pending_query = cx.pending_query.take();
    if duration >= cx.core.slow_time {
        push(&cx.core.server, entry(cx, command, request, duration));
    } else if let Some(query) = pending_query {
        _ = query.entry.set(entry(cx, command, request, duration));
    }
}

#[cold]
fn entry(cx: &Context, command: &Command, request: &[u8], duration: Duration) -> SlowCommand {
    SlowCommand {
        unix_time: cx.core.server.host.unix_time(),
        duration,
        words: redaction::shown_words(command, request, LIMITS),
        address: cx.session.identity.peer.to_string(),
        client_name: cx.session.name.clone(),
    }
}

fn push(server: &Server, entry: SlowCommand) {
    let max_entries = server.config().slowlog_max_len;
    server.diagnostics.slow_log().push(entry, max_entries);
}

pub fn get(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let count = match arguments.optional("slowlog")?.map(parse_integer) {
        None => DEFAULT_COUNT,
        Some(Some(count @ -1..)) => count.try_into().unwrap_or(usize::MAX),
        Some(_) => return Err(Error::SlowLogCount),
    };
    let server = Arc::clone(&cx.core.server);
    let log = server.diagnostics.slow_log();
    cx.reply(|out| {
        let entries = log.entries.iter().take(count);
        out.array(entries.len());
        for (id, entry) in entries {
            out.array(6).integer(*id).integer(entry.unix_time.as_secs());
            out.integer(entry.duration.as_micros() as u64);
            out.array(entry.words.len());
            entry.words.iter().for_each(|word| _ = out.bulk(word));
            out.bulk(&entry.address).bulk(&*entry.client_name);
        }
        out
    });
    Ok(())
}

pub fn len(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let entries = cx.core.server.diagnostics.slow_log().entries.len();
    cx.reply(|out| out.integer(entries as u64));
    Ok(())
}

pub fn reset(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    cx.core.server.diagnostics.slow_log().entries.clear();
    cx.reply_ok();
    Ok(())
}

/// As from a Redis with its latency monitor off, which is the default.
pub fn latency_events(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    cx.reply(|out| out.array(0));
    Ok(())
}

/// As from a Redis with `latency-tracking no`.
pub fn latency_histogram(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    cx.reply(|out| out.map(0));
    Ok(())
}
