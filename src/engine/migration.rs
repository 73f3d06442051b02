//! Moves a connection to another core.
//!
//! The caller has every core, so that no publish can come between the batch in which the connection
//! joins its groups on the new core, and the one in which it leaves them on the old.

use std::iter;
use std::sync::Arc;

use super::{Engine, Lane, Socket};
use crate::ids::{ClientId, Kind};
use crate::pipeline::Step;

/// Every core waits for a move, so a connection stays if its subscriptions exceed either of these.
const MOST_SUBSCRIPTIONS: usize = 4096;
const MOST_SUBSCRIPTION_BYTES: usize = 1 << 20;

impl<S: Socket> Engine<S> {
    /// The connections that have recently made much work, each with a measure of it.
    pub fn busy_connections(&self) -> impl Iterator<Item = (u64, ClientId)> {
        self.connections.busy()
    }

    /// Gives the connection's slot on its new core, unless it is in the middle of something.
    /// All cores must have polled last at one time, with no read between their polls. The
    /// output that waits is written first, for as long as `has_time` allows.
    pub fn move_connection(
        engines: &mut [&mut Self],
        from: usize,
        client: ClientId,
        to: usize,
        has_time: impl Fn() -> bool,
    ) -> Option<ClientId> {
        // The subscribers of a huge batch need the polls between its slices.
        finish_batches(engines, |engines| {
            has_time() && !engines.iter().any(|it| it.delivery.is_in_mid_batch())
        })?;
        let [old, new] = engines.get_disjoint_mut([from, to]).ok()?;
        let connection = old.connections.get(client)?;
        let (own, groups) = (&connection.session.subscriptions, &old.commands.groups);
        let names = Kind::ALL.iter().flat_map(|&kind| {
            own.of(kind)
                .iter()
                .map(move |&id| (kind, groups.name(kind, id)))
        });
        let room = &mut new.commands.groups.admission;
        let can_move = connection.can_move()
            && old.outboxes.backlog_bytes(client) == 0
            && !old.delivery.is_listing(client)
            && own.len() <= MOST_SUBSCRIPTIONS
            && room.reserve_groups(names, MOST_SUBSCRIPTION_BYTES)
            // Otherwise a reload of the users could pass the connection by on both cores.
            && Arc::ptr_eq(old.commands.users(), new.commands.users());
        if !can_move {
            new.commands.groups.admission.post();
            return None;
        }
        let mut connection = old.connections.remove(client);
        let groups = connection.session.subscriptions.take_all();
        let moved = new.connections.insert(connection);
        new.outboxes.open(moved);
        if let Some(held) = old.outboxes.take_held(client) {
            new.outboxes.put_held(moved, held);
        }
        let (session, commands) = (&mut new.connections[moved].session, &mut new.commands);
        commands
            .batch
            .step(Step::SetProtocol(moved, session.protocol));
        for (kind, id) in groups {
            let (name, session_id) = (old.commands.groups.name(kind, id), session.identity.id);
            let admitted = commands
                .groups
                .admit(session_id, kind, iter::once(name), |_| false);
            admitted.expect("its memory is reserved, and the old core still has its pattern");
            commands.join(moved, &mut session.subscriptions, kind, name);
            old.commands.leave(client, kind, id);
        }
        commands.counters.moved_connections += 1;
        new.connections.recount(moved);
        // The joins go first, so that no shard forgets a channel and its counts meanwhile.
        for engine in [new, old] {
            // Other nodes would count the connection twice for a moment.
            engine.commands.batch.hide_changes();
            engine
                .connections
                .submit_changes(&mut engine.commands, &engine.sequencer);
        }
        // The old slot must not be used again before the leaves have been applied.
        finish_batches(engines, |_| true);
        Some(moved)
    }
}

/// Sees every batch that has a ticket through to the sockets, unless it may not go on.
fn finish_batches<S: Socket>(
    engines: &mut [&mut Engine<S>],
    may_go_on: impl Fn(&[&mut Engine<S>]) -> bool,
) -> Option<()> {
    while may_go_on(engines) {
        let mut has_run = false;
        for engine in &mut *engines {
            has_run |= engine.match_next() | engine.apply_next();
            has_run |= engine.flush_next(Lane::Replies) | engine.flush_next(Lane::Pushes);
        }
        if !has_run {
            return Some(());
        }
    }
    None
}
