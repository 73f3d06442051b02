//! Running totals over a core's connections, so that neither INFO nor the budget walks them all.

use std::mem;

use rustc_hash::FxHashSet;

use super::Socket;
use super::connection::Connection;
use crate::counters::CoreReport;
use crate::ids::ClientId;
use crate::output::Budget;

/// Input up to this size counts as part of the connection, and gets nobody disconnected.
const FREE_BYTES: usize = 4 << 10;

/// What one connection adds to the totals.
#[derive(Clone, Copy, Default)]
pub struct Counted {
    is_open: bool,
    is_unauthenticated: bool,
    subscriptions: u32,
    pub charged_bytes: usize,
}

#[derive(Default)]
pub struct Totals {
    clients: u64,
    subscribers: u64,
    subscriptions: u64,
    /// The most that one connection has kept since the last tick.
    largest_request_bytes: usize,
    /// The connections whose input is charged to the budget.
    pub charged: FxHashSet<ClientId>,
    pub unauthenticated: FxHashSet<ClientId>,
}

impl Totals {
    /// Call whenever the connection may have changed.
    pub fn update<S: Socket>(&mut self, client: ClientId, it: &mut Connection<S>, budget: &Budget) {
        let (is_open, bytes) = (it.is_open(), it.footprint());
        let now = Counted {
            is_open,
            is_unauthenticated: is_open && it.session.login.is_awaited(),
            subscriptions: u32::from(is_open) * it.session.subscriptions.len() as u32,
            charged_bytes: if bytes > FREE_BYTES { bytes } else { 0 },
        };
        self.largest_request_bytes = self.largest_request_bytes.max(it.partial_request_bytes());
        self.replace(client, mem::replace(&mut it.counted, now), now, budget);
    }

    pub fn replace(&mut self, client: ClientId, before: Counted, now: Counted, budget: &Budget) {
        let shift =
            |total: &mut u64, part: fn(Counted) -> u64| *total = *total + part(now) - part(before);
        shift(&mut self.clients, |it| it.is_open.into());
        shift(&mut self.subscribers, |it| it.subscriptions.min(1).into());
        shift(&mut self.subscriptions, |it| it.subscriptions.into());
        let follow = |set: &mut FxHashSet<_>, is_in: fn(Counted) -> bool| match is_in(now) {
            is_member if is_member == is_in(before) => {}
            true => _ = set.insert(client),
            false => _ = set.remove(&client),
        };
        follow(&mut self.charged, |it| it.charged_bytes > 0);
        follow(&mut self.unauthenticated, |it| it.is_unauthenticated);
        budget.adjust(now.charged_bytes, before.charged_bytes);
    }

    pub fn tick(&mut self, request_bytes: impl Fn(ClientId) -> usize) {
        self.charged.shrink_to(2 * self.charged.len());
        let sizes = self.charged.iter().copied().map(request_bytes);
        self.largest_request_bytes = sizes.max().unwrap_or(0);
    }

    /// A report with only the figures that are known here.
    pub fn report(&self, budget: &Budget) -> CoreReport {
        budget.post();
        CoreReport {
            clients: self.clients,
            subscribers: self.subscribers,
            subscriptions: self.subscriptions,
            largest_request_bytes: self.largest_request_bytes as u64,
            budget_used_bytes: budget.used_bytes() as u64,
            ..CoreReport::default()
        }
    }
}
