//! Keeps a publisher's output from its outbox until NATS has stored what it has published.
//!
//! [`Held`] output is in no queue, so no mark waits for it: it keeps no batch's credit, prolongs no
//! pause, and delays no other connection.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::held::{Held, HeldReply, Verdict};
use super::outbox::Outbox;
use super::outboxes::{Lane, Outboxes, Stage};
use super::slow_consumers::exceeds_hard_limit;
use crate::counters::Eviction;
use crate::ids::{ClientId, Ticket};
use crate::sync::{Pause, Watcher};

/// One core's held output.
#[derive(Default)]
pub struct Holding {
    /// There is one only if replies wait for NATS.
    watcher: Option<Watcher>,
    /// A client is in here exactly when its slot's stage is `Held`.
    clients: FxHashMap<ClientId, Held>,
    /// All replies have been checked against a watermark that was settled this far.
    checked: Ticket,
    last_ticket: Ticket,
}

impl Holding {
    pub(super) fn get_mut(&mut self, client: ClientId) -> Option<&mut Held> {
        self.clients.get_mut(&client)
    }

    pub(super) fn is_open(&self, client: ClientId) -> bool {
        self.clients[&client].stage == Stage::Open
    }

    /// Where the bytes go for a client whose outbox takes none, if anywhere.
    #[inline(never)]
    pub(super) fn outbox(&mut self, client: ClientId) -> Option<&mut Outbox> {
        let held = self.get_mut(client)?;
        (held.stage == Stage::Open).then_some(&mut held.others)
    }

    fn announce(&self) {
        let watcher = self.watcher.as_ref();
        watcher.inspect(|watcher| watcher.set_waiting(!self.clients.is_empty()));
    }
}

impl Outboxes {
    pub fn hold_replies_for(&mut self, watcher: Watcher) {
        self.holding.watcher = Some(watcher);
    }

    #[inline]
    pub fn holds_replies(&self) -> bool {
        self.holding.watcher.is_some()
    }

    /// The latest batch for which a reply has been held.
    pub fn last_held_ticket(&self) -> Ticket {
        self.holding.last_ticket
    }

    pub fn hold(&mut self, client: ClientId, reply: HeldReply) {
        if !self.is_open(client) {
            return;
        } else if !self.is_held(client) {
            self.put_held(client, Held::new(self.protocol(client)));
        }
        let (holding, ticket) = (&mut self.holding, *reply.tickets.end());
        // The link may have been quicker than this core.
        holding.checked = holding.checked.min(ticket);
        holding.last_ticket = ticket;
        let held = holding.get_mut(client).expect("it is held");
        held.push(reply);
        held.charge(&self.budget);
    }

    #[inline]
    pub fn is_held(&self, client: ClientId) -> bool {
        self.slots[client.index()].stage == Stage::Held
    }

    /// Whether so much is held for the client that it should be paused.
    #[inline]
    pub fn is_hold_full(&self, client: ClientId) -> bool {
        self.is_held(client) && self.holding.clients[&client].is_full(&self.budget)
    }

    /// Keeps `pause` going for as long as [`is_hold_full`](Self::is_hold_full).
    pub fn keep_while_hold_is_full(&mut self, client: ClientId, pause: &Arc<Pause>) {
        let held = self.holding.get_mut(client);
        if let Some(held) = held.filter(|held| held.is_full(&self.budget)) {
            held.pause = Some(Arc::clone(pause));
        }
    }

    pub fn held_clients(&self) -> impl Iterator<Item = ClientId> {
        self.holding.clients.keys().copied()
    }

    /// What the budget is charged for the client's held output.
    pub fn held_bytes(&self, client: ClientId) -> usize {
        let held = self.holding.clients.get(&client);
        held.map_or(0, Held::charged_bytes)
    }

    /// Whether the watermark has moved for a reply.
    #[inline]
    pub fn can_release(&self) -> bool {
        let has_moved = |it: &Watcher| it.level().settled > self.holding.checked;
        !self.holding.clients.is_empty() && self.holding.watcher.as_ref().is_some_and(has_moved)
    }

    /// Lets out the replies whose batches are stored. Those whose batches are lost, or that were
    /// made before `overdue_before`, go out as `error`. Returns the number of errors.
    pub fn release(&mut self, overdue_before: Duration, error: &[u8]) -> u64 {
        let Some(level) = self.holding.watcher.as_ref().map(Watcher::level) else {
            return 0;
        };
        self.holding.checked = level.settled;
        let verdict = Verdict {
            level,
            overdue_before,
            error,
        };
        // The table is lent out, so that `append` and an eviction find the clients as not held.
        let (mut clients, mut errors) = (mem::take(&mut self.holding.clients), 0);
        let budget = self.budget.clone();
        clients.retain(|&client, held| {
            if !held.can_release(verdict) {
                return true;
            }
            self.slots[client.index()].stage = Stage::Open;
            self.append(client, Lane::Replies, |outbox| {
                errors += held.release(verdict, outbox, &budget);
            });
            if held.is_empty() || !self.is_open(client) {
                self.end_hold(client, held);
                return false;
            }
            self.slots[client.index()].stage = Stage::Held;
            held.charge(&budget);
            if !held.is_full(&budget) {
                held.pause = None;
            }
            true
        });
        clients.shrink_to(4 * clients.len().max(64));
        self.holding.clients = clients;
        self.holding.announce();
        errors
    }

    /// Takes the client's held output, which leaves its outbox open.
    pub fn take_held(&mut self, client: ClientId) -> Option<Held> {
        let held = self.holding.clients.remove(&client)?;
        self.slots[client.index()].stage = Stage::Open;
        self.holding.announce();
        Some(held)
    }

    /// The outbox must be open. Tickets are the same everywhere, so `held` may be another core's.
    pub fn put_held(&mut self, client: ClientId, held: Held) {
        self.slots[client.index()].stage = Stage::Held;
        if !held.is_empty() {
            self.holding.checked = Ticket(0);
        }
        self.holding.clients.insert(client, held);
        self.holding.announce();
    }

    /// Drops what is left, and has a seal or a retirement take effect that has waited behind it.
    pub(super) fn end_hold(&mut self, client: ClientId, held: &mut Held) {
        match held.vacate(&self.budget) {
            Stage::Sealed => self.seal(client),
            Stage::Retired => self.retire(client),
            Stage::Open | Stage::Held => {}
        }
    }

    /// A pause does not stop a subscriber's messages, so its hard limit applies to those too.
    pub(super) fn charge_held(&mut self, client: ClientId) {
        let held = self.holding.get_mut(client).expect("it is held");
        held.charge(&self.budget);
        let bytes = held.others.len() + self.backlog_bytes(client);
        if self.is_subscribed(client) && exceeds_hard_limit(bytes, self.limits.pubsub) {
            self.evict(client, Eviction::OutputLimit);
        }
    }
}
