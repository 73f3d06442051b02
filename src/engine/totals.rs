//! Running totals over a core's connections, so that neither INFO nor the budget walks them all.

use std::mem;

use rustc_hash::FxHashSet;

use super::Socket;
use super::connection::Connection;
use crate::ids::ClientId;
use crate::output::Budget;

/// Input up to this size counts as part of the connection, and gets nobody disconnected.
const FREE_BYTES: usize = 4 << 10;

/// What one connection adds to the totals.
#[derive(Clone, Copy, Default)]
pub struct Counted {
    is_open: bool,
    subscriptions: u32,
    pub charged_bytes: usize,
}

#[derive(Default)]
pub struct Totals {
    pub clients: u64,
    pub subscribers: u64,
    pub subscriptions: u64,
    /// The most that one has held since the last tick.
    pub largest_request_bytes: usize,
    /// Those whose input is charged to the budget.
    pub holders: FxHashSet<ClientId>,
}

impl Totals {
    /// Call whenever the connection may have changed.
    pub fn update<S: Socket>(
        &mut self,
        client: ClientId,
        connection: &mut Connection<S>,
        budget: &mut Budget,
    ) {
        let (is_open, bytes) = (connection.is_open(), connection.footprint());
        let now = Counted {
            is_open,
            subscriptions: u32::from(is_open) * connection.session.subscriptions.len() as u32,
            charged_bytes: if bytes > FREE_BYTES { bytes } else { 0 },
        };
        self.largest_request_bytes = self
            .largest_request_bytes
            .max(connection.partial_request_bytes());
        self.replace(
            client,
            mem::replace(&mut connection.counted, now),
            now,
            budget,
        );
    }

    pub fn remove<S>(
        &mut self,
        client: ClientId,
        connection: &mut Connection<S>,
        budget: &mut Budget,
    ) {
        self.replace(
            client,
            mem::take(&mut connection.counted),
            Counted::default(),
            budget,
        );
    }

    fn replace(&mut self, client: ClientId, before: Counted, now: Counted, budget: &mut Budget) {
        let shift =
            |total: &mut u64, part: fn(Counted) -> u64| *total = *total + part(now) - part(before);
        shift(&mut self.clients, |it| it.is_open.into());
        shift(&mut self.subscribers, |it| it.subscriptions.min(1).into());
        shift(&mut self.subscriptions, |it| it.subscriptions.into());
        match (before.charged_bytes, now.charged_bytes) {
            (0, 0) => return,
            (0, _) => _ = self.holders.insert(client),
            (_, 0) => _ = self.holders.remove(&client),
            _ => {}
        }
        budget.adjust(now.charged_bytes, before.charged_bytes);
    }

    pub fn tick(&mut self, request_bytes: impl Fn(ClientId) -> usize) {
        self.holders.shrink_to(2 * self.holders.len());
        let sizes = self.holders.iter().copied().map(request_bytes);
        self.largest_request_bytes = sizes.max().unwrap_or(0);
    }
}
