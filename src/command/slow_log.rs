//! SLOWLOG, and LATENCY, which has no events to report.

use std::sync::Arc;
use std::time::Duration;

use super::redaction::{self, Limits};
use super::{Arguments, Context, Error};
use crate::catalog::Command;
use crate::resp::parse_integer;
use crate::server::diagnostics::SlowCommand;

/// Redis's.
const LIMITS: Limits = Limits {
    words: 32,
    word_bytes: 128,
};
const DEFAULT_COUNT: usize = 10;

#[cold]
pub fn record(cx: &Context, command: &Command, request: &[u8], duration: Duration) {
    let server = &cx.core.server;
    let entry = SlowCommand {
        unix_time: server.host.unix_time(),
        duration,
        words: redaction::shown_words(command, request, LIMITS),
        address: cx.session.identity.peer.to_string(),
        client_name: cx.session.name.clone(),
    };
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
