//! A core's part in a shutdown, which delivers every message whose PUBLISH was answered.

use std::mem;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::connection::Connection;
use super::connections::Connections;
use super::socket::Socket;
use crate::ids::ClientId;
use crate::output::{Outboxes, STALL};

/// Whether a peer may send while it has messages left to read.
#[derive(Clone, Copy)]
pub enum PeerKind {
    /// Its latest command was a PING, so more will follow.
    PingingSubscriber,
    Subscriber,
    /// It has no subscription, or has hung up.
    Other,
}

/// How far a connection has come. Any change counts as progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DrainProgress {
    /// It has this many bytes left to take.
    Reading(usize),
    /// It has taken everything and has been shown the end, but has sent this much more.
    Sending(usize),
    Done,
}

impl PeerKind {
    fn of<S>(connection: &Connection<S>) -> Self {
        match &connection.session {
            session if connection.hung_up || session.subscriptions.is_empty() => Self::Other,
            session if session.last_command == "ping" => Self::PingingSubscriber,
            _ => Self::Subscriber,
        }
    }
}

/// How far each connection has come, and since when.
#[derive(Default)]
pub struct Drain(FxHashMap<ClientId, (DrainProgress, Duration)>);

impl Drain {
    /// Closes the connections that are done, and those that have stalled: the port stays closed
    /// until the broker has stopped, so waiting for one would cost all the others.
    ///
    /// `progress` is given a connection's backlog. Every core must have stopped reading, and then
    /// seen its batches through.
    pub fn close_served<S: Socket>(
        &mut self,
        connections: &mut Connections<S>,
        outboxes: &mut Outboxes,
        now: Duration,
        progress: impl Fn(&mut S, PeerKind, usize) -> DrainProgress,
    ) {
        let (mut served, mut stalled) = (Vec::new(), 0);
        for (client, connection) in connections.iter_mut() {
            // Its replies wait for NATS, which is no stall of its own.
            if outboxes.is_held(client) {
                continue;
            }
            let peer = PeerKind::of(connection);
            let state = progress(&mut connection.socket, peer, outboxes.backlog_bytes(client));
            let (latest, since) = self.0.entry(client).or_insert((state, now));
            if mem::replace(latest, state) != state {
                *since = now;
            }
            if state == DrainProgress::Done || now - *since >= STALL {
                stalled += usize::from(outboxes.backlog_bytes(client) > 0);
                // Nobody will look at the tables again, and leaving millions of groups takes seconds.
                connection.session.subscriptions = Default::default();
                served.push(client);
            }
        }
        if stalled > 0 {
            tracing::warn!(
                clients = stalled,
                "closing stalled connections that may have messages waiting"
            );
        }
        for client in served {
            outboxes.abandon(client);
            connections.close(client, None);
        }
    }
}
