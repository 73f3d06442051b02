//! A core's part in a shutdown, which delivers every message whose PUBLISH was answered.

use super::{Engine, Socket};

impl<S: Socket> Engine<S> {
    /// Runs no further command. Those that have a ticket are still answered and delivered.
    pub fn stop_reading(&mut self) {
        for (_, connection) in &mut self.intake.connections {
            connection.stop_reading();
        }
    }

    /// Closes the connections that have all their messages, as far as `has_arrived` knows.
    /// Every core must have stopped reading, and then seen its batches through.
    pub fn close_served(&mut self, has_arrived: impl Fn(&S) -> bool) {
        let outboxes = &mut self.delivery.outboxes;
        let served = self.intake.iter().filter(|(client, connection)| {
            connection.is_open()
                && outboxes.backlog_bytes(*client) == 0
                && has_arrived(&connection.socket)
        });
        for client in served.map(|(client, _)| client).collect::<Vec<_>>() {
            // Nobody will look at the tables again, and leaving millions of groups takes seconds.
            let session = &mut self.intake.connections[client.index()].session;
            session.subscriptions = Default::default();
            self.intake.close(client, None, &mut outboxes.ledger);
        }
    }
}
