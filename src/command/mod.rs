//! What requests mean.
//!
//! A command runs once, on its connection's core, as it is parsed. It updates
//! the session and plans its reply and its effects in the current batch. It
//! reaches other connections and the routing tables only through that batch.

mod acl;
mod client;
mod client_filter;
mod cluster;
mod connection;
mod core_state;
mod describe;
mod dispatch;
mod error;
mod handlers;
mod keys;
mod listings;
mod lists;
mod peer_queries;
mod permission;
mod publish;
mod pubsub;
mod pubsub_queries;
mod scripts;
mod server;
mod transaction;

use std::sync::Arc;
use std::time::Duration;
use std::{mem, vec};

pub use core_state::CoreState;
pub use dispatch::{Stop, Wait, run_requests};

use crate::catalog::{Clearance, Command};
use crate::ids::ClientId;
use crate::pipeline::{CoreView, core_query};
use crate::resp::{Span, Writer};
use crate::routing::PeerQuery;
use crate::session::{ReplyMode, Session};
use crate::sync::Pause;

use error::Error;

/// The longest channel name and the longest pattern. They bound the cost of one match.
const MAX_CHANNEL_BYTES: usize = 64 << 10;
const MAX_PATTERN_BYTES: usize = 4 << 10;

/// A command can be short to send and costly to answer. Once those in one read have cost this
/// much, the connection waits for them, so that others get their turn. The unit is a byte of
/// reply, which makes this a few milliseconds.
const ALLOWANCE: usize = 2 << 20;
const CORE_QUERY_COST: usize = ALLOWANCE / 8;

/// The connection on whose behalf commands run, for the length of one read.
pub struct Context<'a> {
    core: &'a mut CoreState,
    client: ClientId,
    session: &'a mut Session,
    backlog_bytes: usize,
    clearance: Clearance,
    /// When the clock was last read.
    now: Duration,
    /// The index of the command that has been running since then.
    timed: Option<usize>,
    cost: usize,
    /// Where in the batch's text this read's replies start.
    first_reply: usize,
    wait: Option<Wait>,
    /// Set by a command that leaves all subscriptions, and has had to stop at the end of a slice.
    has_more_to_leave: bool,
    /// The peer queries of the transaction that is being executed.
    queued_peer_queries: vec::IntoIter<Arc<PeerQuery>>,
}

impl<'a> Context<'a> {
    pub fn new(
        core: &'a mut CoreState,
        client: ClientId,
        session: &'a mut Session,
        backlog_bytes: usize,
        clearance: Clearance,
    ) -> Self {
        let now = core.server.host.uptime();
        session.active_at = now;
        Self {
            first_reply: core.batch.text_bytes(),
            core,
            client,
            session,
            backlog_bytes,
            clearance,
            now,
            timed: None,
            cost: 0,
            wait: None,
            has_more_to_leave: false,
            queued_peer_queries: vec::IntoIter::default(),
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
        self.core.counters.error_replies += 1;
        self.reply(|out| out.error(&error.to_bytes()));
    }

    /// Books the time so far, unless the same command goes on: a pipeline reads the clock once.
    #[inline]
    fn time(&mut self, command: Option<&Command>) {
        let next = command.map(Command::index);
        if let Some(previous) = mem::replace(&mut self.timed, next)
            && next != Some(previous)
        {
            let now = self.core.server.host.uptime();
            self.core.counters.command(previous).time += now - mem::replace(&mut self.now, now);
        }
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
        self.core.batch.query(core_query(ask, answer), reply_to);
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

    /// Gives `None` if one would be left over.
    fn pairs(self) -> Option<impl Iterator<Item = (&'a [u8], &'a [u8])>> {
        self.len()
            .is_multiple_of(2)
            .then(|| self.step_by(2).zip(self.skip(1).step_by(2)))
    }
}
