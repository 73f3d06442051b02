//! Takes a connection's requests one by one, checks each against the table, and runs it.

use std::mem;

use super::error::Quote;
use super::table::{Action, Command};
use super::{Arguments, Context, Error, transaction};
use crate::client::Transaction;
use crate::resp::{self, Parsed, ProtocolError, Span};
use crate::routing::Kind;

/// Why no further request was run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// What is left from this offset on, if anything, is the start of a request.
    NeedsInput(usize),
    /// The connection must be closed after the replies planned so far.
    Close,
}

/// Runs the requests in the span `received` of the batch's input, and may append
/// to the input. `words` is scratch space.
pub fn run_requests(
    cx: &mut Context,
    input: &mut Vec<u8>,
    received: Span,
    words: &mut Vec<Span>,
) -> Stop {
    try_run_requests(cx, input, received, words).unwrap_or_else(|error| {
        cx.reply_error(&Error::Protocol(error));
        Stop::Close
    })
}

fn try_run_requests(
    cx: &mut Context,
    input: &mut Vec<u8>,
    received: Span,
    words: &mut Vec<Span>,
) -> Result<Stop, ProtocolError> {
    let mut start = received.start;
    loop {
        // With no transaction and no subscription, nothing can refuse or queue a PUBLISH.
        if !cx.session.transaction.is_open() && cx.session.subscriptions.is_empty() {
            start = publish_pipeline(cx, &mut input[..received.end], start);
        }
        let (end, stays_open) = match resp::parse(&input[..received.end], start, words)? {
            Parsed::Incomplete => return Ok(Stop::NeedsInput(start)),
            Parsed::Array { end } => (end, dispatch(cx, input, Span::new(start, end), words)),
            Parsed::Inline { end } => {
                let request = resp::transcode_inline(&input[start..end])?;
                (end, run_copy(cx, input, &request, words) != Stop::Close)
            }
        };
        if !stays_open {
            return Ok(Stop::Close);
        }
        start = end;
    }
}

/// Runs PUBLISH requests for as long as they come, and returns where they end.
#[inline(never)]
fn publish_pipeline(cx: &mut Context, input: &mut [u8], mut start: usize) -> usize {
    while let Some((channel, end)) = resp::parse_publish(input, start) {
        let request = Span::new(start, end);
        cx.batch
            .publish(cx.client, Kind::Channel, input, request, channel, true);
        start = end;
    }
    start
}

/// Runs requests that are not in the input yet. Publishes are delivered from there.
fn run_copy(cx: &mut Context, input: &mut Vec<u8>, requests: &[u8], words: &mut Vec<Span>) -> Stop {
    let copy = Span::new(input.len(), input.len() + requests.len());
    input.extend_from_slice(requests);
    run_requests(cx, input, copy, words)
}

/// Returns whether the connection stays open.
#[inline]
fn dispatch(cx: &mut Context, input: &mut Vec<u8>, request: Span, words: &mut Vec<Span>) -> bool {
    let Some((name, spans)) = words.split_first() else {
        return true;
    };
    let (name, arguments) = (name.of(input), Arguments { input, spans });
    let command = match admit(cx, name, arguments) {
        Ok(command) => command,
        Err(_) if is_http(name) => return false,
        Err(error) => {
            transaction::refuse(cx, name, error);
            return true;
        }
    };
    let result = match command.action {
        _ if cx.session.transaction.is_open() && !command.skips_queue => {
            transaction::enqueue(cx, request.of(input))
        }
        Action::Run(run) => run(cx, arguments),
        Action::Publish(kind) => {
            // A subscriber may receive its own messages, and each must follow its own reply.
            let may_extend = cx.session.subscriptions.is_empty();
            cx.batch
                .publish(cx.client, kind, input, request, spans[0], may_extend);
            Ok(())
        }
        Action::Exec => exec(cx, input, words),
        Action::Quit => {
            cx.reply_ok();
            return false;
        }
        Action::Subcommands(_) => unreachable!("its arity asks for a subcommand"),
    };
    if let Err(error) = result {
        cx.reply_error(&error);
    }
    true
}

/// The checks that Redis makes before it runs or queues a command, in its order.
#[inline]
fn admit(cx: &Context, name: &[u8], mut arguments: Arguments) -> Result<&'static Command, Error> {
    let words = 1 + arguments.len();
    let mut command = Command::find(name).ok_or_else(|| Error::unknown_command(name, arguments))?;
    if let Action::Subcommands(children) = command.action
        && let Some(child) = arguments.next()
    {
        let parent = command;
        command = parent.find_child(children, child).ok_or_else(|| {
            let (parent, name) = (parent.name, Quote::new(child));
            Error::UnknownSubcommand { parent, name }
        })?;
    }
    if !command.accepts(words) {
        return Err(Error::WrongArity(command.name));
    }
    let was_admitted = matches!(cx.session.transaction, Transaction::Executing);
    if cx.session.is_in_subscribed_mode() && !command.in_subscribed_mode && !was_admitted {
        return Err(Error::InSubscribedMode(command));
    }
    Ok(command)
}

/// A web page can make a browser send requests to our port. These words give
/// it away before the body, which might hold commands.
fn is_http(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:")
}

/// All of a transaction goes into one batch, so no other command can come between.
fn exec(cx: &mut Context, input: &mut Vec<u8>, words: &mut Vec<Span>) -> Result<(), Error> {
    let (requests, count) = match mem::take(&mut cx.session.transaction) {
        Transaction::Queuing(requests, count) => (requests, count),
        Transaction::Doomed => return Err(Error::TransactionDoomed),
        Transaction::None | Transaction::Executing => return Err(Error::WithoutMulti("EXEC")),
    };
    cx.reply(|out| out.array(count));
    cx.session.transaction = Transaction::Executing;
    cx.batch.begin_exec();
    run_copy(cx, input, &requests, words);
    cx.batch.end_exec();
    cx.session.transaction = Transaction::None;
    Ok(())
}
