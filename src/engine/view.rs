//! A core's connections, as queries and reports see them. It changes nothing.

use std::time::Duration;

use super::Socket;
use super::connections::Connections;
use crate::counters::{CoreReport, Counters};
use crate::ids::{ClientId, Kind};
use crate::output::Outboxes;
use crate::pipeline::Clients;
use crate::routing::{PatternOption, Routes};
use crate::session::ClientView;

/// The last field is the present time.
pub struct ConnectionView<'a, S>(pub &'a Connections<S>, pub &'a Outboxes, pub Duration);

impl<S: Socket> Clients for ConnectionView<'_, S> {
    fn iter(&self) -> Box<dyn Iterator<Item = (ClientId, ClientView<'_>)> + '_> {
        let Self(connections, outboxes, now) = *self;
        let open = connections.iter().filter(|(_, it)| it.is_open());
        Box::new(open.map(move |(client, connection)| {
            let view = ClientView {
                session: &connection.session,
                partial_request_bytes: connection.partial_request_bytes(),
                backlog_bytes: outboxes.backlog_bytes(client),
                now,
            };
            (client, view)
        }))
    }

    fn report(&self, routes: &Routes, counters: &Counters) -> CoreReport {
        let Self(connections, outboxes, _) = *self;
        let (backlog_bytes, largest_backlog_bytes) = outboxes.blocked_bytes();
        CoreReport {
            counters: counters.clone(),
            channels: routes.local_names(Kind::Channel) as u64,
            shard_channels: routes.local_names(Kind::ShardChannel) as u64,
            patterns: routes.local_names(Kind::Pattern) as u64,
            queue_groups: routes.options.local_patterns(PatternOption::Group) as u64,
            watches: routes.options.local_patterns(PatternOption::Watch) as u64,
            backlog_bytes: backlog_bytes as u64,
            largest_backlog_bytes: largest_backlog_bytes as u64,
            ..connections.report()
        }
    }
}
