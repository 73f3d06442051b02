//! A core's part in a shutdown, which delivers every message whose PUBLISH was answered.

use super::{Engine, Socket};
use crate::client::ClientId;

impl<S: Socket> Engine<S> {
    /// Runs no further command. Those that have a ticket are still answered and delivered.
    pub fn stop_reading(&mut self) {
        for (_, connection) in &mut self.intake.connections {
            connection.stop_reading();
        }
    }

    /// Closes the connections whose sockets have taken all their messages, if `may_close` agrees.
    /// It is told whether the peer is a subscriber that has not hung up.
    /// Every core must have stopped reading, and then seen its batches through.
    pub fn close_served(&mut self, may_close: impl Fn(&mut S, bool) -> bool) {
        let outboxes = &mut self.delivery.outboxes;
        let mut served = Vec::new();
        for (slot, connection) in &mut self.intake.connections {
            let client = ClientId(slot as u32);
            let is_subscribed = !connection.hung_up && !connection.session.subscriptions.is_empty();
            if connection.is_open()
                && outboxes.backlog_bytes(client) == 0
                && may_close(&mut connection.socket, is_subscribed)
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
