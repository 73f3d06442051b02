//! MONITOR. While there is a monitor, each batch carries a line for each of its commands, and
//! every core hands those to its own monitors.

use std::io::Write;

use super::redaction::{self, Limits};
use super::{Arguments, Context, Error};
use crate::catalog::{Command, CommandId, Traits};
use crate::pipeline::Step;
use crate::session::Address;

const LIMITS: Limits = Limits {
    words: 128,
    word_bytes: 4 << 10,
};
/// Only a transaction can make this much in one batch, since it cannot be paused.
const MAX_BATCH_BYTES: usize = 16 << 20;

pub fn start(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    cx.reply_ok();
    if cx.session.options.monitor.is_none() {
        cx.session.options.monitor = Some(cx.core.server.diagnostics.monitors.clone());
        let offset = cx.core.batch.monitor_lines().len();
        cx.core.batch.step(Step::StartMonitor(cx.client, offset));
        cx.is_monitored = true;
    }
    Ok(())
}

/// As in Redis, EXEC is shown after its commands, and a monitor does not see its own RESET.
pub fn is_shown_afterwards(command: &Command) -> bool {
    matches!(command.id, CommandId::Exec | CommandId::Reset)
}

/// As in Redis, administrative commands are left out.
#[cold]
pub fn show(cx: &mut Context, command: &Command, request: &[u8]) {
    let lines = cx.core.batch.monitor_lines();
    if command.is(Traits::ADMIN) || lines.len() >= MAX_BATCH_BYTES {
        return;
    }
    let (time, database) = (cx.core.server.host.unix_time(), cx.session.database);
    let address = match &cx.session.identity.peer {
        Address::Unix(path) => format!("unix:{}", path.to_string_lossy().escape_debug()),
        address => address.to_string(),
    };
    let (seconds, microseconds) = (time.as_secs(), time.subsec_micros());
    let head = format!("+{seconds}.{microseconds:06} [{database} {address}]");
    lines.extend(head.as_bytes());
    for word in redaction::shown_words(command, request, LIMITS) {
        quote(&word, lines);
    }
    lines.extend(b"\r\n");
    if lines.len() >= MAX_BATCH_BYTES {
        _ = write!(lines, "{head} \"... (more commands)\"\r\n");
    }
}

/// Escapes as Redis does, since clients parse these lines.
fn quote(word: &[u8], line: &mut Vec<u8>) {
    line.extend(b" \"");
    for &byte in word {
        match byte {
            b'\'' => line.push(byte),
            0x07 => line.extend(b"\\a"),
            0x08 => line.extend(b"\\b"),
            _ => line.extend(byte.escape_ascii()),
        }
    }
    line.push(b'"');
}
