//! MULTI and DISCARD, and what happens to the requests that follow a MULTI.

use super::many_arguments::{MAX_LIST, MAX_REQUEST_BYTES};
use super::{Arguments, Context, Error};
use crate::catalog::{Command, Traits};
use crate::session::{Queue, Transaction};

/// Their answers can be huge, and a transaction cannot pause between them.
const MAX_REPORTS: usize = 64;
const MAX_COMMANDS: usize = 1_000_000;

pub fn multi(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    if cx.session.transaction.is_open() {
        return Err(Error::NestedMulti);
    }
    cx.session.transaction = Transaction::Queuing(Queue::default());
    cx.reply_ok();
    Ok(())
}

pub fn discard(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    if !cx.session.transaction.is_open() {
        return Err(Error::WithoutMulti("DISCARD"));
    }
    cx.session.transaction = Transaction::None;
    cx.reply_ok();
    Ok(())
}

pub fn enqueue(cx: &mut Context, command: &Command, request: &[u8], arguments: usize) {
    if let Transaction::Queuing(queue) = &mut cx.session.transaction {
        queue.reports += usize::from(command.is(Traits::REPORT));
        if queue.reports > MAX_REPORTS {
            return refuse(cx, b"", Error::TooManyReports);
        }
        if queue.requests.len() + request.len() > cx.core.limits.request_bytes {
            return refuse(cx, b"", Error::TransactionTooLarge);
        }
        queue.commands += 1;
        if !command.is(Traits::PUBLISH) {
            queue.arguments += arguments;
            queue.other_bytes += request.len();
        }
        if queue.commands > MAX_COMMANDS
            || queue.arguments > MAX_LIST
            || queue.other_bytes > MAX_REQUEST_BYTES
        {
            return refuse(cx, b"", Error::TransactionTooLong);
        }
        queue.push(request);
        queue.listings += usize::from(command.is(Traits::LISTING));
        queue.needs_view |= command.is(Traits::ALL_NODES);
        queue.clearance = queue.clearance.max(command.clearance());
    }
    cx.reply(|out| out.status("QUEUED"));
}

/// Answers a request that was not admitted. That dooms an open transaction, or
/// ends it if the request was its EXEC.
pub fn refuse(cx: &mut Context, name: &[u8], mut error: Error) {
    if name.eq_ignore_ascii_case(b"exec") {
        cx.session.transaction = Transaction::None;
        error = Error::ExecRefused(Box::new(error));
    } else if cx.session.transaction.is_open() {
        cx.session.transaction = Transaction::Doomed;
    }
    cx.reply_error(&error);
}
