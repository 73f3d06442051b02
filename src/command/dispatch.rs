//! Takes a connection's requests one by one, checks each against the table, and runs it.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::error::Quote;
use super::{
    Arguments, Context, Error, acl, client, handlers, listings, many_arguments, monitor,
    peer_queries, permission, publish, scripts, slow_log, transaction, unknown,
};
use crate::catalog::{Clearance, Command, CommandId, Traits};
use crate::cluster::receivers::PeerQuery;
use crate::pipeline::Step;
use crate::resp::{self, Parsed, ProtocolError, Span};
use crate::session::Transaction;

/// Scratch space for more words than this is not kept.
const KEPT_WORDS: usize = 4096;

/// Why no further request was run. The offset is where the rest of the input starts.
pub enum Stop {
    NeedsInput(usize),
    /// The next request must wait at the fence.
    Fenced(usize, Clearance),
    /// The connection is paused, and the rest must wait.
    Paused(usize),
    /// The connection must be closed after the replies planned so far.
    Close,
}

/// What a paused connection waits for.
pub enum Wait {
    /// Only for the batch with its commands so far.
    Batch,
    Slice(Box<many_arguments::Remainder>),
    /// Its next request is a listing, which needs room.
    Permit,
    /// Its next request needs the view of the other nodes' subscriptions.
    View,
    Peers(Arc<PeerQuery>),
    /// Like `Batch`, but its script is unfinished.
    Script,
    /// Like `Script`, and then for its turn among the scripts that rest.
    Turn,
    /// Too much of its output waits for NATS.
    Release,
    Kill(client::Kill),
    Load(acl::Load),
    /// The pause never ends: the close of the connection is the answer.
    Shutdown,
}

impl Wait {
    /// The memory that it keeps.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Slice(remainder) => remainder.bytes(),
            _ => 0,
        }
    }

    /// Goes on with the command that has paused. Gives `None` if the requests at `rest` may run.
    pub fn resume(self, cx: &mut Context, count: u64, rest: usize) -> Option<Stop> {
        let stays_open = match self {
            Self::Batch | Self::Permit | Self::View => return None,
            Self::Script | Self::Turn | Self::Release | Self::Shutdown => return None,
            Self::Slice(remainder) => {
                remainder
                    .resume(cx)
                    .unwrap_or_else(|error| cx.reply_error(&error));
                true
            }
            Self::Peers(query) => {
                peer_queries::on_answers(cx, query);
                true
            }
            Self::Kill(kill) => kill.finish(cx, count),
            Self::Load(load) => load.resume(cx),
        };
        if cx.wait.is_some() {
            return Some(Stop::Paused(rest));
        }
        cx.session.end_command();
        (!stays_open).then_some(Stop::Close)
    }
}

/// What comes after a request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Request,
    /// The same request again, once it has passed the fence.
    Fence(Clearance),
    /// The same request again, once its connection's pause has ended.
    Retry,
    Close,
}

/// Runs the requests in the span `received` of the batch's input, and may append to the input.
pub fn run_requests(cx: &mut Context, input: &mut Vec<u8>, received: Span) -> Stop {
    let mut words = mem::take(&mut cx.core.words);
    let stop = run_or_close(cx, input, received, &mut words);
    if words.capacity() <= KEPT_WORDS {
        cx.core.words = words;
    }
    cx.time(None);
    stop
}

fn run_or_close(
    cx: &mut Context,
    input: &mut Vec<u8>,
    received: Span,
    words: &mut Vec<Span>,
) -> Stop {
    try_run_requests(cx, input, received, words).unwrap_or_else(|error| {
        cx.core.counters.oversized_requests += u64::from(error == ProtocolError::TooLarge);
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
        if cx.session.script.is_some()
            && let Some(stop) = scripts::proceed(cx, input, words, start)
        {
            return Ok(stop);
        }
        if cx.session.login.is_awaited() {
            resp::check_unauthenticated(&input[..received.end], start)?;
            if !permission::admit_unauthenticated(cx) {
                return Ok(Stop::Close);
            }
        } else if cx.clearance == Clearance::Publishes {
            start = publish::fast_path(cx, &mut input[..received.end], start);
        }
        let parsed = resp::parse(&input[..received.end], start, cx.core.limits, words)?;
        let (end, next) = match parsed {
            Parsed::Incomplete => return Ok(Stop::NeedsInput(start)),
            Parsed::Array { end } => (end, dispatch(cx, input, Span::new(start, end), words)),
            Parsed::Inline { end } => {
                let request = resp::transcode_inline(&input[start..end])?;
                let request = append(input, request);
                match run_or_close(cx, input, request, words) {
                    Stop::Fenced(rest, needed) if rest == request.start => {
                        (end, Next::Fence(needed))
                    }
                    Stop::Paused(rest) if rest == request.start => (end, Next::Retry),
                    Stop::Close => (end, Next::Close),
                    Stop::NeedsInput(_) | Stop::Fenced(..) | Stop::Paused(_) => {
                        (end, Next::Request)
                    }
                }
            }
        };
        match next {
            Next::Request => {}
            Next::Fence(needed) => return Ok(Stop::Fenced(start, needed)),
            Next::Retry => return Ok(Stop::Paused(start)),
            Next::Close => return Ok(Stop::Close),
        }
        if cx.wait.is_none() && cx.has_used_allowance() && !cx.session.is_in_mid_command() {
            cx.pause(Wait::Batch);
        }
        if cx.wait.is_some() {
            return Ok(Stop::Paused(end));
        }
        start = end;
    }
}

#[inline]
fn dispatch(cx: &mut Context, input: &mut Vec<u8>, request: Span, words: &mut Vec<Span>) -> Next {
    let mut next = Next::Request;
    if let Some((name, spans)) = words.split_first() {
        let name = name.of(input);
        let mut arguments = Arguments { input, name, spans };
        let command = find(cx, &mut arguments);
        if let Ok(command) = command {
            let (needed, listings, needs_view) = match (command.id, &cx.session.transaction) {
                (CommandId::Exec, Transaction::Queuing(queue)) => {
                    (queue.clearance, queue.listings, queue.needs_view)
                }
                _ => (
                    command.clearance(),
                    command.is(Traits::LISTING).into(),
                    command.is(Traits::ALL_NODES),
                ),
            };
            if needed > cx.clearance {
                return Next::Fence(needed);
            } else if needs_view && peer_queries::must_await_view(cx)
                || listings > 0 && !listings::has_room(cx, command, listings)
                || scripts::must_wait(cx, command)
            {
                return Next::Retry;
            }
        }
        match command.and_then(|command| admit(cx, command, arguments, words.len())) {
            Ok(command) if cx.session.transaction.is_open() && !command.is(Traits::UNQUEUED) => {
                cx.time(Some(command));
                transaction::enqueue(cx, command, request.of(input), arguments.len());
            }
            Ok(command) => {
                if command.id == CommandId::Quit {
                    next = Next::Close;
                }
                let first_argument = words.len() - arguments.len();
                execute(cx, command, input, request, words, first_argument);
            }
            Err(_) if is_http(name) => next = Next::Close,
            Err(error) => {
                let usual_name = cx
                    .core
                    .renames
                    .find(name)
                    .map_or("", |command| command.name);
                transaction::refuse(cx, usual_name.as_bytes(), error);
                // The time of a refusal is not the next command's.
                cx.time(None);
                cx.now = cx.core.server.now();
            }
        }
    }
    if cx.wait.is_none() && !cx.session.is_in_mid_command() {
        cx.session.end_command();
    }
    next
}

/// Books the time of a command that has run, and tells those who want to know.
fn finish(cx: &mut Context, command: &Command, request: &[u8], started: Duration) {
    cx.time(None);
    slow_log::review(cx, command, request, cx.now - started);
    if cx.is_monitored && monitor::is_shown_afterwards(command) {
        monitor::show(cx, command, request);
    }
}

/// Finds the command, and takes a subcommand's name off the arguments.
#[inline]
pub(super) fn find(cx: &Context, arguments: &mut Arguments) -> Result<&'static Command, Error> {
    let Some(mut command) = cx.core.renames.find(arguments.name) else {
        unknown::report(cx, *arguments);
        return Err(Error::unknown_command(arguments.name, *arguments));
    };
    if command.children().next().is_some()
        && let Some(child) = arguments.next()
    {
        let parent = command.name;
        let unknown = || Error::UnknownSubcommand {
            parent,
            name: Quote::new(child),
        };
        (command, arguments.name) = (command.find_child(child).ok_or_else(unknown)?, child);
    }
    Ok(command)
}

/// Makes the checks that Redis makes before it runs or queues a command.
#[inline]
pub(super) fn admit(
    cx: &mut Context,
    command: &'static Command,
    arguments: Arguments,
    words: usize,
) -> Result<&'static Command, Error> {
    cx.session.set_last_command(command.name);
    let was_admitted = cx.session.transaction.is_executing();
    let refusal = if !command.accepts(words) {
        Error::WrongArity(command.name)
    } else if cx.session.transaction.is_open() && command.is(Traits::NO_MULTI) {
        Error::NotInTransaction(command.name)
    } else if let Err(excess) = many_arguments::check(command, arguments) {
        excess
    } else if let Err(denial) = permission::check(cx, command, arguments) {
        denial
    } else if cx.session.is_in_subscribed_mode() && !command.is(Traits::SUBSCRIBED) && !was_admitted
    {
        Error::InSubscribedMode(command.name)
    } else {
        return Ok(command);
    };
    cx.core.counters.command(command.index()).rejected += 1;
    Err(refusal)
}

/// Runs a command that has been admitted, and counts it.
#[inline]
pub(super) fn execute(
    cx: &mut Context,
    command: &'static Command,
    input: &mut Vec<u8>,
    request: Span,
    words: &mut Vec<Span>,
    first_argument: usize,
) {
    cx.time(Some(command));
    if cx.is_monitored && !monitor::is_shown_afterwards(command) {
        monitor::show(cx, command, request.of(input));
    }
    let started = cx.now;
    if let Err(error) = run(cx, command, input, request, words, first_argument) {
        cx.core.counters.command(command.index()).failed += 1;
        cx.reply_error(&error);
    }
    cx.core.counters.command(command.index()).calls += 1;
    if !command.is(Traits::PUBLISH) || cx.times_each_publish() {
        finish(cx, command, request.of(input), started);
    }
}

#[inline]
fn run(
    cx: &mut Context,
    command: &'static Command,
    input: &mut Vec<u8>,
    request: Span,
    words: &mut Vec<Span>,
    first_argument: usize,
) -> Result<(), Error> {
    if command.is(Traits::CLUSTER) && !cx.core.server.config().cluster_enabled {
        return Err(Error::ClusterDisabled);
    }
    let (name, spans) = (
        words[first_argument - 1].of(input),
        &words[first_argument..],
    );
    let arguments = Arguments { input, name, spans };
    match command.id {
        // A request becomes its message in place, for which it needs the usual name.
        _ if command.is(Traits::PUBLISH) && cx.core.renames.affects(command) => {
            let mut usual = Vec::new();
            let mut out = resp::Writer::new(&mut usual, resp::Protocol::Resp2);
            arguments.fold(out.array(3).bulk(command.name), |out, word| out.bulk(word));
            let request = append(input, usual);
            resp::parse(input, request.start, resp::SizeLimits::NONE, words)
                .map_err(Error::Protocol)?;
            publish::one(cx, command.kind(), input, request, [words[1], words[2]])
        }
        _ if command.is(Traits::PUBLISH) => {
            publish::one(cx, command.kind(), input, request, [words[1], words[2]])
        }
        CommandId::Exec => exec(cx, input, words),
        _ if command.is(Traits::SLICED) => many_arguments::begin(cx, command, arguments),
        _ => handlers::handle(cx, command, arguments),
    }
}

/// All of a transaction goes into one batch, so no other command can come between.
fn exec(cx: &mut Context, input: &mut Vec<u8>, words: &mut Vec<Span>) -> Result<(), Error> {
    let queue = match mem::take(&mut cx.session.transaction) {
        Transaction::Queuing(queue) => queue,
        Transaction::Doomed => return Err(Error::TransactionDoomed),
        Transaction::None | Transaction::Executing(_) => return Err(Error::WithoutMulti("EXEC")),
    };
    cx.reply(|out| out.array(queue.commands));
    cx.session.transaction = Transaction::Executing(queue.commands);
    // The requests met the limits when they were queued, and those may since have been lowered.
    let limits = mem::replace(&mut cx.core.limits, resp::SizeLimits::NONE);
    cx.core.batch.step(Step::BeginExec(cx.client));
    let requests = append(input, queue.requests);
    run_or_close(cx, input, requests, words);
    cx.core.batch.step(Step::EndExec);
    cx.core.limits = limits;
    cx.session.transaction = Transaction::None;

    Ok(())
}

/// Keeps the larger of the two buffers, so that a huge transaction never exists twice.
pub(super) fn append(input: &mut Vec<u8>, mut requests: Vec<u8>) -> Span {
    let appended = Span::new(input.len(), input.len() + requests.len());
    if requests.len() > input.capacity() {
        requests.reserve_exact(input.len());
        requests.splice(..0, input.drain(..));
        *input = requests;
    } else {
        input.append(&mut requests);
    }
    appended
}

/// A web page can make a browser send requests to our port. These words give
/// it away before the body, which might hold commands.
fn is_http(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:")
}
