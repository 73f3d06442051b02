//! Moving a connection to another core.
//!
//! The caller has every core, so that no batch can come between the one in which the connection
//! leaves its groups on the old core, and the one in which it joins them on the new.

use std::{iter, mem};

use super::connection::Connection;
use super::{Engine, Socket};
use crate::ids::{ClientId, Kind};
use crate::output::Lane;

/// A connection with more stays where it is, since every core waits while it is moved.
const MOST_SUBSCRIPTIONS: usize = 4096;

impl<S: Socket> Engine<S> {
    /// The connections that have recently made much work, each with a measure of it.
    pub fn busy_connections(&self) -> impl Iterator<Item = (u64, ClientId)> {
        self.connections.loads.iter(&self.connections.connections)
    }

    /// Gives the connection's slot on its new core, unless it is in the middle of something.
    /// All cores must have polled last at one time, with no read between their polls.
    pub fn move_connection(
        engines: &mut [&mut Self],
        from: usize,
        client: ClientId,
        to: usize,
    ) -> Option<ClientId> {
        finish_batches(engines);
        let [old, new] = engines.get_disjoint_mut([from, to]).ok()?;
        // Otherwise a reload of the users could pass the connection by on both cores.
        old.follow_config();
        new.follow_config();
        let connection = old.connections.connections.get(client.index())?;
        if !connection.can_move()
            || connection.session.subscriptions.len() > MOST_SUBSCRIPTIONS
            || old.config_version != new.config_version
            || old.delivery.outboxes.backlog_bytes(client) > 0
        {
            return None;
        }
        let mut connection = old
            .connections
            .remove(client, &mut old.delivery.outboxes.budget);
        let groups = Vec::from_iter(connection.session.subscriptions.take_all());
        let name = |&(kind, group): &_| (kind, old.workspace.batch.group_name(kind, group));
        let moved = new.adopt(connection, groups.iter().map(name));
        for (kind, group) in groups {
            old.workspace.batch.leave(client, kind, group);
        }
        old.submit_changes();
        new.submit_changes();
        // The old slot must not be used again before the leaves have been applied.
        finish_batches(engines);
        Some(moved)
    }

    /// Takes in a connection, and subscribes it to these names whatever memory they cost.
    /// Its old core must still have them, so that no quota can refuse a pattern.
    fn adopt<'a>(
        &mut self,
        connection: Connection<S>,
        names: impl Iterator<Item = (Kind, &'a [u8])>,
    ) -> ClientId {
        let (outboxes, batch) = (&mut self.delivery.outboxes, &mut self.workspace.batch);
        let client = self.connections.insert(connection, &mut outboxes.budget);
        outboxes.open(client);
        let session = &mut self.connections.connections[client.index()].session;
        batch.set_protocol(client, session.protocol);
        let limit_bytes = mem::replace(&mut batch.admission.limit_bytes, usize::MAX);
        for (kind, name) in names {
            let admitted = batch.admit(session.identity.id, kind, iter::once(name), |_| false);
            admitted.expect("nothing can refuse it");
            batch.join(client, kind, name, |group| {
                session.subscriptions.insert(kind, group)
            });
        }
        batch.admission.limit_bytes = limit_bytes;
        self.connections.recount(client, &mut outboxes.budget);
        self.workspace.counters.moved_connections += 1;
        client
    }

    fn submit_changes(&mut self) {
        let budget = &self.delivery.outboxes.budget;
        self.connections
            .submit_changes(&mut self.workspace, &self.rings, budget);
    }
}

/// Sees every batch that has a ticket through to the sockets.
fn finish_batches<S: Socket>(engines: &mut [&mut Engine<S>]) {
    let step = |engine: &mut &mut Engine<S>| {
        engine.match_next()
            | engine.apply_next()
            | engine.flush_next(Lane::Replies)
            | engine.flush_next(Lane::Pushes)
    };
    while engines
        .iter_mut()
        .map(step)
        .fold(false, |any, one| any | one)
    {}
}
