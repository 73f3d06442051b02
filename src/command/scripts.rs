//! EVAL and SCRIPT, and the commands that a script calls.
//!
//! A publish's count is known only once its batch has been matched. So each call is planned like
//! any request of the connection, with its reply captured, and the connection pauses until then.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::dispatch::{self, Stop, Wait};
use super::{ALLOWANCE, Arguments, Context, Error, listings, peer_queries, slow_log};
use crate::catalog::{Clearance, Command, CommandId, Traits};
use crate::resp::{self, Protocol, SizeLimits, Span, parse_integer};
use crate::script::{Digest, Failure, Origin, Outcome, turn};
use crate::session::{ReplyMode, RunningScript, ScriptState};

/// Scripts that take this long use up their connection's allowance.
const ALLOWED_TIME: Duration = Duration::from_millis(2);

/// Whether the command would compile or run a script while scripts rest. It then waits for its turn.
#[inline]
pub fn must_wait(cx: &mut Context, command: &Command) -> bool {
    use CommandId::*;
    matches!(command.id, Eval | Evalsha | EvalRo | EvalshaRo | ScriptLoad) && wait_for_turn(cx)
}

fn wait_for_turn(cx: &mut Context) -> bool {
    let is_resting = turn::is_resting();
    if is_resting {
        cx.pause(Wait::Turn);
    }
    is_resting
}

/// Only prepares the script. The dispatcher then has it [proceed].
pub fn eval(cx: &mut Context, command: &Command, arguments: Arguments) -> Result<(), Error> {
    let keys = parse_integer(arguments.word(1)).ok_or(Error::NotAnInteger)?;
    let keys = usize::try_from(keys).map_err(|_| Error::NegativeKeyCount)?;
    if keys > arguments.len() - 2 {
        return Err(Error::TooManyKeys);
    }
    let digest = match command.id {
        CommandId::Eval | CommandId::EvalRo => compile(cx, arguments.word(0), Origin::Eval)?,
        _ => Digest::from_hex(arguments.word(0)).ok_or(Failure::NotCached)?,
    };
    let (cache, rest) = (&cx.core.server.scripts, arguments.skip(2));
    let (keys, rest) = (rest.clone().take(keys), rest.skip(keys));
    cx.session.script = Some(Box::new(RunningScript {
        command: command.id,
        digest,
        time: Duration::ZERO,
        first_ticket: None,
        coroutine: cx.core.interpreter.start(cache, digest, keys, rest)?,
        state: ScriptState::New,
    }));
    Ok(())
}

pub fn load(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let digest = compile(cx, arguments.word(0), Origin::Load)?;
    cx.reply(|out| out.bulk(digest.to_hex()));
    Ok(())
}

pub fn exists(cx: &mut Context, digests: Arguments) -> Result<(), Error> {
    cx.reply(|out| out.array(digests.len()));
    for digest in digests.map(Digest::from_hex) {
        let is_cached = digest.is_some_and(|digest| cx.core.server.scripts.contains(digest));
        cx.reply(|out| out.integer(is_cached.into()));
    }
    Ok(())
}

pub fn flush(cx: &mut Context, mut options: Arguments) -> Result<(), Error> {
    let is_mode =
        |word: &[u8]| word.eq_ignore_ascii_case(b"sync") || word.eq_ignore_ascii_case(b"async");
    if options.len() > 1 || !options.all(is_mode) {
        return Err(Error::ScriptFlushOption);
    }
    cx.core.server.scripts.flush();
    cx.reply_ok();
    Ok(())
}

fn compile(cx: &mut Context, text: &[u8], origin: Origin) -> Result<Digest, Failure> {
    let digest = (cx.core.interpreter).load(&cx.core.server.scripts, text, origin);
    charge_time(cx);
    digest
}

fn charge_time(cx: &mut Context) -> Duration {
    let time = cx.core.interpreter.take_time();
    if !time.is_zero() {
        turn::charge(time);
    }
    cx.cost += (ALLOWANCE as f64 * time.div_duration_f64(ALLOWED_TIME)) as usize;
    time
}

/// Takes the connection's script as far as it can go. Gives `None` if the requests at `rest` may run.
#[inline(never)]
pub fn proceed(
    cx: &mut Context,
    input: &mut Vec<u8>,
    words: &mut Vec<Span>,
    rest: usize,
) -> Option<Stop> {
    while cx.wait.is_none() {
        if cx.has_used_allowance() && !is_calling(cx) {
            cx.pause(match cx.session.script {
                Some(_) => Wait::Script,
                None => Wait::Batch,
            });
            break;
        }
        cx.session.script.as_ref()?;
        if !is_calling(cx) && wait_for_turn(cx) {
            break;
        }
        match mem::replace(&mut running(cx).state, ScriptState::New) {
            ScriptState::New => run_slice(cx, &[]),
            ScriptState::Called(reply) => {
                run_slice(cx, reply.get().expect("the pause outlasts the batch"));
            }
            ScriptState::Calling(request) => {
                if let Some(needed) = call(cx, input, words, request) {
                    return Some(Stop::Fenced(rest, needed));
                }
            }
        }
    }
    Some(Stop::Paused(rest))
}

fn is_calling(cx: &Context) -> bool {
    let script = cx.session.script.as_ref();
    script.is_some_and(|script| matches!(script.state, ScriptState::Calling(_)))
}

fn running<'a>(cx: &'a mut Context) -> &'a mut RunningScript {
    let script = cx.session.script.as_mut();
    script.expect("no command that a script may call ends it")
}

fn run_slice(cx: &mut Context, reply: &[u8]) {
    let mut script = cx.session.script.take().expect("a script is running");
    let command = script.command.command();
    cx.time(Some(command));
    cx.session.set_last_command(command.name);
    let outcome = (cx.core.interpreter).resume(&mut script.coroutine, reply, cx.session.protocol);
    script.time += charge_time(cx);
    match outcome {
        Ok(Outcome::Call(request)) => {
            script.state = ScriptState::Calling(request);
            cx.session.script = Some(script);
            return;
        }
        Ok(Outcome::Return(reply)) => answer(cx, &script, &reply),
        Err(failure) => {
            let (error, mut reply) = (Error::from(failure), Vec::new());
            cx.core.counters.command(command.index()).failed += 1;
            cx.core.counters.count_errors(error.code(), 1);
            resp::Writer::new(&mut reply, cx.session.protocol).error(&error.to_bytes());
            answer(cx, &script, &reply);
        }
    }
    // A slow log that wants every command has the script's request already.
    if script.time >= cx.core.slow_time && !cx.core.slow_time.is_zero() {
        log_as_slow(cx, &script);
    }
    cx.session.end_command();
}

/// A failure waits for NATS as a result does. Otherwise it would hide that a publish may be lost.
fn answer(cx: &mut Context, script: &RunningScript, reply: &[u8]) {
    match script.first_ticket.filter(|_| cx.is_answered()) {
        Some(ticket) => cx.core.batch.script_reply(cx.client, reply, ticket),
        None => cx.reply(|out| out.encoded(reply)),
    }
}

/// The script's request is gone by now, so its digest stands for it.
#[cold]
fn log_as_slow(cx: &mut Context, script: &RunningScript) {
    let (command, mut request) = (CommandId::Evalsha.command(), Vec::new());
    let mut out = resp::Writer::new(&mut request, Protocol::Resp2);
    out.array(2).bulk(command.name).bulk(script.digest.to_hex());
    slow_log::review(cx, command, &request, script.time);
}

/// Plans a script's call. If that must wait at the fence first, returns the clearance that it needs.
fn call(
    cx: &mut Context,
    input: &mut Vec<u8>,
    words: &mut Vec<Span>,
    request: Vec<u8>,
) -> Option<Clearance> {
    let command = find(cx, &request, words);
    let needed = command.as_ref().map(|command| command.clearance());
    let needed = needed.ok().filter(|&needed| needed > cx.clearance);
    let must_pause = |cx: &mut Context, command: &Command| {
        command.is(Traits::ALL_NODES) && peer_queries::must_await_view(cx)
            || command.is(Traits::LISTING) && !listings::has_room(cx, command, 1)
    };
    if needed.is_some()
        || command
            .as_ref()
            .is_ok_and(|command| must_pause(cx, command))
    {
        running(cx).state = ScriptState::Calling(request);
    } else {
        capture(cx, |cx| match command {
            Ok(command) => {
                let request = dispatch::append(input, request);
                for word in words.iter_mut() {
                    *word = Span::new(request.start + word.start, request.start + word.end);
                }
                let first_argument = 1 + usize::from(command.parent().is_some());
                dispatch::execute(cx, command, input, request, words, first_argument);
            }
            Err(error) => cx.reply_error(&error),
        });
    }
    needed
}

/// Parses a script's request, and finds its command if the script may call it.
fn find(cx: &mut Context, input: &[u8], words: &mut Vec<Span>) -> Result<&'static Command, Error> {
    use CommandId::*;
    resp::parse(input, 0, SizeLimits::NONE, words).map_err(Error::Protocol)?;
    let (name, spans) = (words[0].of(input), &words[1..]);
    let mut arguments = Arguments { input, name, spans };
    let command = dispatch::find(cx, &mut arguments).map_err(|_| Error::UnknownInScript)?;
    match command.id {
        _ if !command.accepts(words.len()) => return Err(Error::WrongArityInScript),
        Publish | Spublish if matches!(running(cx).command, EvalRo | EvalshaRo) => {
            return Err(Error::ReadOnlyScript);
        }
        Publish | Spublish | PubsubNumsub | PubsubShardnumsub | PubsubNumpat | PubsubChannels
        | PubsubShardchannels | Ping | Echo | Time | Info => {}
        _ => return Err(Error::NotInScript),
    }
    dispatch::admit(cx, command, arguments, words.len()).map_err(|error| match error {
        Error::CommandDenied(..) | Error::ChannelDenied => Error::DeniedInScript(Box::new(error)),
        other => other,
    })
}

/// Has the reply that `plan` makes go to the script, and pauses until it is there.
fn capture(cx: &mut Context, plan: impl FnOnce(&mut Context)) {
    let replies = mem::replace(&mut cx.session.replies, ReplyMode::On);
    let protocol = mem::replace(&mut cx.session.protocol, Protocol::Resp2);
    // In RESP2, a subscriber's PING would be answered like a message.
    let subscriptions = mem::take(&mut cx.session.subscriptions);
    let reply = Arc::default();
    cx.core.batch.begin_capture(Arc::clone(&reply));
    plan(cx);
    cx.core.batch.end_capture();
    (cx.session.replies, cx.session.protocol) = (replies, protocol);
    cx.session.subscriptions = subscriptions;
    running(cx).state = ScriptState::Called(reply);
    cx.session.permit = None;
    cx.pause(Wait::Script);
}
