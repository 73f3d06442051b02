//! MULTI and DISCARD, and what happens to the requests that follow a MULTI.

use super::{Arguments, Context, Error};
use crate::client::Transaction;
use crate::resp::MAX_REQUEST_BYTES;

pub fn multi(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    if cx.session.transaction.is_open() {
        return Err(Error::NestedMulti);
    }
    cx.session.transaction = Transaction::Queuing(Vec::new(), 0);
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

pub fn enqueue(cx: &mut Context, request: &[u8]) -> Result<(), Error> {
    if let Transaction::Queuing(requests, count) = &mut cx.session.transaction {
        if requests.len() + request.len() > MAX_REQUEST_BYTES {
            cx.session.transaction = Transaction::Doomed;
            return Err(Error::TransactionTooLarge);
        }
        requests.extend_from_slice(request);
        *count += 1;
    }
    cx.reply(|out| out.status("QUEUED"));
    Ok(())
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
