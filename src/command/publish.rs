//! PUBLISH and SPUBLISH: one at a time like any command, and whole pipelines by a short cut.

use super::{Context, Error, MAX_CHANNEL_BYTES};
use crate::access::Channels;
use crate::catalog::{COMMANDS, CommandId};
use crate::ids::{ClientId, Kind};
use crate::pipeline::{BatchBuilder, PublishRun};
use crate::resp::{self, PUBLISH_HEAD, SPUBLISH_HEAD, Span};
use crate::session::{ReplyMode, Session};

/// A run may be encoded anew in one piece, so a huge transaction makes several.
const MOST_RUN_BYTES: usize = 256 << 10;

#[inline]
pub fn one(
    cx: &mut Context,
    kind: Kind,
    input: &mut [u8],
    request: Span,
    words: [Span; 2],
) -> Result<(), Error> {
    if words[0].len() > MAX_CHANNEL_BYTES {
        return Err(Error::ChannelTooLong);
    } else if cx.is_link_refusing {
        return Err(refuse(cx));
    }
    if cx.core.holds_replies
        && let Some(script) = &mut cx.session.script
    {
        let settled = cx.core.server.watermark.level().settled;
        script.first_ticket.get_or_insert(settled);
    }
    let run = PublishRun::new((cx.client, cx.is_answered()), kind, request.start, words);
    cx.core.batch.publish(input, run);
    Ok(())
}

#[cold]
fn refuse(cx: &Context) -> Error {
    if let Some(link) = cx.core.server.link.get() {
        link.status().refused_publishes += 1;
    }
    Error::LinkDown
}

/// Runs publishes for as long as they come and are allowed, and returns where they end.
#[inline]
pub fn fast_path(cx: &mut Context, input: &mut [u8], start: usize) -> usize {
    let starts_with = |head| resp::parse_publish(head, input, start).is_some();
    if !may_take_fast_path(cx.session)
        || cx.is_monitored
        || cx.times_each_publish()
        || cx.is_link_refusing
    {
        start
    } else if starts_with(PUBLISH_HEAD) {
        fast_path_of::<false>(cx, input, start)
    } else if starts_with(SPUBLISH_HEAD) {
        fast_path_of::<true>(cx, input, start)
    } else {
        start
    }
}

/// Whether nothing can queue or mute a publish, and only the user's rules can refuse one.
/// A subscriber makes no runs, because each of its own messages follows its own reply.
#[inline]
fn may_take_fast_path(session: &Session) -> bool {
    !session.transaction.is_open()
        && !matches!(session.replies, ReplyMode::Skip(_))
        && session.subscriptions.is_empty()
}

fn fast_path_of<const IS_SHARDED: bool>(cx: &mut Context, input: &mut [u8], start: usize) -> usize {
    let command = &COMMANDS[if IS_SHARDED {
        CommandId::Spublish
    } else {
        CommandId::Publish
    } as usize];
    if cx.core.renames.affects(command) {
        return start;
    }
    cx.time(Some(command));
    let Some(user) = cx.session.login.user().filter(|user| user.may_run(command)) else {
        return start;
    };
    let (publisher, batch) = ((cx.client, cx.is_answered()), &mut cx.core.batch);
    let (end, calls) = match user.channels() {
        Channels::All => run_while::<IS_SHARDED>(|_, _| true, publisher, batch, input, start),
        Channels::Only(rules) => {
            run_while::<IS_SHARDED>(rules.checker(), publisher, batch, input, start)
        }
    };
    if calls > 0 {
        cx.session.set_last_command(command.name);
        cx.core.counters.command(command.index()).calls += calls;
    }
    end
}

/// Returns where the publishes end, and their number.
/// Compiled once for each kind of check, so that a user with all channels pays for none.
#[inline(never)]
fn run_while<const IS_SHARDED: bool>(
    mut is_allowed: impl FnMut(&[u8], Span) -> bool,
    publisher: (ClientId, bool),
    batch: &mut BatchBuilder,
    input: &mut [u8],
    mut start: usize,
) -> (usize, u64) {
    let (head, kind) = if IS_SHARDED {
        (SPUBLISH_HEAD, Kind::ShardChannel)
    } else {
        (PUBLISH_HEAD, Kind::Channel)
    };
    let mut calls = 0;
    while let Some([channel, payload]) = resp::parse_publish(head, input, start)
        && channel.len() <= MAX_CHANNEL_BYTES
        && is_allowed(input, channel)
    {
        let mut run = PublishRun::new(publisher, kind, start, [channel, payload]);
        let reach = input.len().min(start + MOST_RUN_BYTES);
        while run.extend(&mut input[..reach]) {}
        (start, calls) = (run.frames.end, calls + run.traffic.messages);
        batch.publish(input, run);
    }
    (start, calls)
}
