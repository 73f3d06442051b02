//! Applies a reload of the users to the connections of one core.

use std::sync::Arc;

use super::connections::Connections;
use super::socket::Socket;
use crate::access::{Channels, Users};
use crate::catalog::{COMMANDS, CommandId};
use crate::command::CommandState;
use crate::ids::Kind;
use crate::output::Outboxes;
use crate::routing::{GroupTable, OptionPattern};
use crate::session::{Login, Session};

/// Moves every connection to the new version of its user, or disconnects it.
pub fn follow_users<S: Socket>(
    core: &CommandState,
    connections: &mut Connections<S>,
    outboxes: &mut Outboxes,
) {
    let mut revoked = Vec::new();
    for (client, connection) in connections.iter_mut() {
        if !connection.is_open() || renew(&mut connection.session, core.users(), &core.groups) {
            continue;
        }
        // The caller of ACL LOAD gets its reply if it can receive nothing else, and then closes.
        let session = &connection.session;
        let receives_nothing =
            session.subscriptions.is_empty() && session.options.monitor.is_none();
        if connection.is_loading_users() && receives_nothing {
            connection.session.login = Login::awaited(core.server.now(), false);
        } else {
            revoked.push(client);
        }
    }
    if !revoked.is_empty() {
        tracing::info!(
            clients = revoked.len(),
            "disconnecting clients that have lost their user or a channel"
        );
    }
    for client in revoked {
        outboxes.abandon(client);
        connections.revoke(client);
    }
}

/// Returns whether the session's user still exists, and may have all that it receives.
fn renew(session: &mut Session, users: &Users, groups: &GroupTable) -> bool {
    let Login::As(user) = &mut session.login else {
        if let Some(user) = users.passwordless_user() {
            session.login = Login::As(Arc::clone(user));
        }
        return true;
    };
    let Some(renewed) = users.get(user.name().as_bytes()) else {
        return false;
    };
    let monitor = &COMMANDS[CommandId::Monitor as usize];
    if session.options.monitor.is_some() && !renewed.may_run(monitor) {
        return false;
    }
    let mut patterns = session.subscriptions.of(Kind::Pattern).iter();
    let is_watch = |&group: &_| OptionPattern::is_watch(groups.name(Kind::Pattern, group));
    if !renewed.may_watch() && patterns.any(is_watch) {
        return false;
    }
    let channels = renewed.channels();
    let were_checked = !std::mem::take(&mut session.has_inherited_subscriptions);
    let is_unaffected =
        were_checked && std::ptr::eq(channels, user.channels()) || *channels == Channels::All;
    *user = Arc::clone(renewed);
    is_unaffected
        || Kind::ALL.into_iter().all(|kind| {
            let mut joined = session.subscriptions.of(kind).iter();
            joined.all(|&group| channels.allow(kind, groups.name(kind, group)))
        })
}
