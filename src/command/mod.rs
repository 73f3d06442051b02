//! What requests mean.
//!
//! A command runs once, on its connection's core, as it is parsed. It updates
//! the session and plans its reply and its effects in the current batch. It
//! reaches other connections and the routing tables only through that batch.

mod acl;
mod client;
mod client_filter;
mod client_options;
mod cluster;
mod connection;
mod denials;
mod describe;
mod dispatch;
mod error;
mod handlers;
mod listings;
mod many_arguments;
mod monitor;
mod peer_queries;
mod permission;
pub(crate) mod publish;
mod pubsub;
mod pubsub_queries;
mod rankings;
mod redaction;
mod scripts;
mod server;
mod slow_log;
mod state;
mod transaction;
mod unknown;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

pub use dispatch::{Stop, Wait, run_requests};
pub use state::CommandState;

use crate::catalog::{Clearance, Command};
use crate::ids::ClientId;
use crate::pipeline::{CoreView, core_query};
use crate::resp::{Span, Writer};
use crate::routing::{MAX_CHANNEL_BYTES, MAX_PATTERN_BYTES};
use crate::session::{ReplyMode, Session};
use crate::sync::Pause;

use error::{Error, Quote};
use slow_log::PendingQuery;

/// A command can be short to send and costly to answer. Once those in one read have cost this
/// much, the connection waits for them, so that others get their turn. The unit is a byte of
/// reply, which makes this a few milliseconds.
const ALLOWANCE: usize = 2 << 20;
const CORE_QUERY_COST: usize = ALLOWANCE / 8;

/// The connection on whose behalf commands run, for the length of one read.
pub struct Context<'a> {
    core: &'a mut CommandState,
    client: ClientId,
    session: &'a mut Session,
    backlog_bytes: usize,
    clearance: Clearance,
    /// When the clock was last read.
    now: Duration,
    /// The index of the command that has been running since then.
    timed: Option<usize>,
    /// That command's query on all cores, if it has made one.
    pending_query: Option<Arc<PendingQuery>>,
    cost: usize,
    /// Whether any core had a monitor when this read began.
    is_monitored: bool,
    /// Whether the link refused publishes then. So a transaction's are refused all or none.
    is_link_refusing: bool,
    /// Whether the view of the other nodes has been whole at some time during this read.
    has_whole_view: bool,
    /// Where in the batch's text this read's replies start.
    first_reply: usize,
    wait: Option<Wait>,
    /// Set by a command that leaves all subscriptions, and has had to stop at the end of a slice.
    has_more_to_leave: bool,
}

impl<'a> Context<'a> {
    pub fn new(
        core: &'a mut CommandState,
        client: ClientId,
        session: &'a mut Session,
        backlog_bytes: usize,
        clearance: Clearance,
    ) -> Self {
        let now = core.server.now();
        session.active_at = now;
        Self {
            first_reply: core.batch.text_bytes(),
            is_monitored: core.server.diagnostics.monitors.get() > 0,
            is_link_refusing: core.server.watermark.is_refusing(),
            core,
            client,
            session,
            backlog_bytes,
            clearance,
            now,
            timed: None,
            pending_query: None,
            cost: 0,
            wait: None,
            has_more_to_leave: false,
            has_whole_view: false,
        }
    }

    fn has_used_allowance(&self) -> bool {
        self.cost + self.core.batch.text_bytes() - self.first_reply >= ALLOWANCE
    }

    fn is_answered(&self) -> bool {
        self.session.replies == ReplyMode::On
    }

    fn reply(&mut self, write: impl for<'w, 'b> FnOnce(&'w mut Writer<'b>) -> &'w mut Writer<'b>) {
        if self.is_answered() {
            self.push(write);
        }
    }

    /// Like a reply, but CLIENT REPLY does not mute it.
    fn push(&mut self, write: impl for<'w, 'b> FnOnce(&'w mut Writer<'b>) -> &'w mut Writer<'b>) {
        let protocol = self.session.protocol;
        self.core
            .batch
            .reply(self.client, protocol, |out| _ = write(out));
    }

    fn reply_ok(&mut self) {
        self.reply(|out| out.status("OK"));
    }

    fn reply_error(&mut self, error: &Error) {
        self.core.counters.count_errors(error.code(), 1);
        self.reply(|out| out.error(&error.to_bytes()));
    }

    /// Books the time so far, unless the same command goes on: a run reads the clock once.
    #[inline]
    fn time(&mut self, command: Option<&Command>) {
        let next = command.map(Command::index);
        if let Some(previous) = mem::replace(&mut self.timed, next)
            && next != Some(previous)
        {
            let now = self.core.server.now();
            self.core.counters.command(previous).time += now - mem::replace(&mut self.now, now);
        }
    }

    /// Publishes are timed one by one only for a slow log that wants every command.
    #[inline]
    fn times_each_publish(&self) -> bool {
        self.core.slow_time.is_zero()
    }

    /// Stops the connection for as long as anybody keeps the result. That is at least until the
    /// replies so far are flushed, so that no wait renews the allowance before they are.
    fn pause(&mut self, wait: Wait) -> Arc<Pause> {
        let pause = self
            .core
            .pauses
            .begin(self.client, self.session.identity.id);
        self.core.batch.keep(Arc::clone(&pause));
        self.wait = Some(wait);
        pause
    }

    /// Pauses a connection that has too much output waiting for NATS, before the requests at `rest`.
    #[cold]
    pub fn await_release(&mut self, rest: usize) -> Stop {
        // Other connections' listings must not wait with it.
        self.session.permit = None;
        let pause = self.pause(Wait::Release);
        self.core.batch.await_release(self.client, pause);
        Stop::Paused(rest)
    }

    /// What the connection must wait for, once it has been [paused](Stop::Paused).
    pub fn into_wait(self) -> Option<Wait> {
        self.wait
    }

    /// Runs no further command of this connection until the queries so far are done with.
    fn wait_for_core_queries(&mut self) {
        self.cost += ALLOWANCE;
    }

    /// Has every core run `ask`, and replies with what `answer` makes of their results.
    fn query_cores<T: Send + 'static>(
        &mut self,
        ask: impl Fn(CoreView) -> T + Send + Sync + 'static,
        answer: impl Fn(Vec<T>, &mut Writer) + Send + Sync + 'static,
    ) {
        let reply_to = self
            .is_answered()
            .then_some((self.client, self.session.protocol));
        let pending = PendingQuery::begin(self);
        let timer = Arc::clone(&pending);
        let query = core_query(
            move |core| timer.time(|| ask(core)),
            move |parts, out| {
                let (parts, times): (_, Vec<_>) = parts.into_iter().unzip();
                let ((), answer_time) = pending.time(|| answer(parts, out));
                pending.finish(times.into_iter().max().unwrap_or_default() + answer_time);
            },
        );
        self.core.batch.query(query, reply_to);
        self.cost += CORE_QUERY_COST;
    }
}

/// A request's words after the name of its command or subcommand. The table has checked their number.
#[derive(Clone, Copy)]
struct Arguments<'a> {
    input: &'a [u8],
    /// That name, as the client wrote it.
    name: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Iterator for Arguments<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        Some(self.spans.split_off_first()?.of(self.input))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.spans.len(), Some(self.spans.len()))
    }
}

impl ExactSizeIterator for Arguments<'_> {}

impl<'a> Arguments<'a> {
    fn word(&self, index: usize) -> &'a [u8] {
        self.spans[index].of(self.input)
    }

    /// The one argument that a subcommand of `parent` may have.
    fn optional(mut self, parent: &'static str) -> Result<Option<&'a [u8]>, Error> {
        if self.len() > 1 {
            let name = Quote::new(self.name);
            return Err(Error::SubcommandSyntax { parent, name });
        }
        Ok(self.next())
    }

    /// Gives `None` if one would be left over.
    fn pairs(self) -> Option<impl Iterator<Item = (&'a [u8], &'a [u8])>> {
        self.len()
            .is_multiple_of(2)
            .then(|| self.step_by(2).zip(self.skip(1).step_by(2)))
    }
}
