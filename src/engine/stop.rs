//! A core's part in a shutdown, which delivers every message whose PUBLISH was answered.

use super::connection::Connection;
use super::{Engine, Socket};
use crate::client::ClientId;

/// Whether a peer may send while it has messages left to read.
#[derive(Clone, Copy)]
pub enum Peer {
    /// Its latest command was a PING, so more will follow.
    PingingSubscriber,
    Subscriber,
    /// It has no subscription, or has hung up.
    Other,
}

impl Peer {
    fn of<S>(connection: &Connection<S>) -> Self {
        match &connection.session {
            session if connection.hung_up || session.subscriptions.is_empty() => Self::Other,
            session if session.last_command == "ping" => Self::PingingSubscriber,
            _ => Self::Subscriber,
        }
    }
}

impl<S: Socket> Engine<S> {
    /// Runs no further command. Those that have a ticket are still answered and delivered.
    pub fn stop_reading(&mut self) {
        for (_, connection) in &mut self.intake.connections {
            connection.stop_reading();
        }
    }

    /// Closes the connections whose sockets have taken all their messages, if `may_close` agrees.
    /// Every core must have stopped reading, and then seen its batches through.
    pub fn close_served(&mut self, may_close: impl Fn(&mut S, Peer) -> bool) {
        let outboxes = &mut self.delivery.outboxes;
        let mut served = Vec::new();
        for (slot, connection) in &mut self.intake.connections {
            let client = ClientId(slot as u32);
            let peer = Peer::of(connection);
            if connection.is_open()
                && outboxes.backlog_bytes(client) == 0
                && may_close(&mut connection.socket, peer)
            {
                // Nobody will look at the tables again, and leaving millions of groups takes seconds.
                connection.session.subscriptions = Default::default();
                served.push(client);
            }
        }
        for client in served {
            self.intake.close(client, None, &mut outboxes.ledger);
        }
    }
}
