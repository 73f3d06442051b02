//! Closing the connections that do not log in, or that a reload has left without their rights.

use std::sync::Arc;
use std::time::Duration;

use super::{Engine, Socket};
use crate::access::{Channels, Users};
use crate::ids::{ClientId, Kind};
use crate::pipeline::BatchBuilder;
use crate::session::{Login, Session};

impl<S: Socket> Engine<S> {
    pub(super) fn close_strangers(&mut self, now: Duration, timeout: Duration) {
        self.workspace.strangers.retain(|&client| {
            let Some(connection) = self.connections.connections.get(client.index()) else {
                return false;
            };
            let login = &connection.session.login;
            if timeout.is_zero() || !login.is_overdue(now, timeout) {
                return login.is_awaited();
            }
            self.connections
                .close(client, None, &mut self.delivery.outboxes.budget);
            false
        });
    }

    /// Moves every connection to the new version of its user, or disconnects it.
    pub(super) fn follow_users(&mut self, users: &Arc<Users>) {
        if Arc::ptr_eq(users, &self.workspace.users) {
            return;
        }
        self.workspace.users = Arc::clone(users);
        let mut revoked = Vec::new();
        for (slot, connection) in &mut self.connections.connections {
            if !connection.is_open() || renew(&mut connection.session, users, &self.workspace.batch)
            {
                continue;
            }
            // It is about to be answered, and can receive nothing else. Then it closes by itself.
            if connection.is_loading_users() && connection.session.subscriptions.is_empty() {
                connection.session.login = Login::awaited(Duration::ZERO, false);
            } else {
                revoked.push(ClientId(slot as u32));
            }
        }
        if !revoked.is_empty() {
            tracing::info!(
                clients = revoked.len(),
                "disconnecting clients that have lost their user or a channel"
            );
        }
        for client in revoked {
            self.delivery.outboxes.abandon(client);
            self.connections
                .revoke(client, &mut self.delivery.outboxes.budget);
        }
    }
}

/// Returns whether the session's user still exists, and may have all its subscriptions.
fn renew(session: &mut Session, users: &Users, groups: &BatchBuilder) -> bool {
    let Login::As(user) = &mut session.login else {
        if let Some(passwordless_user) = users.passwordless_user() {
            session.login = Login::As(Arc::clone(passwordless_user));
        }
        return true;
    };
    let Some(renewed) = users.get(user.name().as_bytes()) else {
        return false;
    };
    let channels = renewed.channels();
    let were_checked = !std::mem::take(&mut session.has_inherited_subscriptions);
    let is_unaffected =
        were_checked && std::ptr::eq(channels, user.channels()) || *channels == Channels::All;
    *user = Arc::clone(renewed);
    is_unaffected
        || Kind::ALL.into_iter().all(|kind| {
            let mut joined = session.subscriptions.of(kind).iter();
            joined.all(|&group| channels.allow(kind, groups.group_name(kind, group)))
        })
}
