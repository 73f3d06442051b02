//! A core's connections, as surveys see them.

use std::sync::Arc;

use super::Socket;
use super::intake::Intake;
use crate::client::{ClientId, ClientView};
use crate::pipeline::{BatchBuilder, Clients, Hold, Outboxes};
use crate::routing::{GroupId, Kind};
use crate::server::Host;

pub struct Roster<'a, S> {
    pub intake: &'a mut Intake<S>,
    pub outboxes: &'a mut Outboxes,
    pub groups: &'a BatchBuilder,
    pub host: &'a dyn Host,
}

impl<S: Socket> Clients for Roster<'_, S> {
    fn iter(&self) -> Box<dyn Iterator<Item = (ClientId, ClientView<'_>)> + '_> {
        let now = self.host.uptime();
        let open = self
            .intake
            .iter()
            .filter(|(_, connection)| connection.is_open());
        Box::new(open.map(move |(client, connection)| {
            let view = ClientView {
                session: &connection.session,
                partial_request_bytes: connection.partial_request_bytes(),
                backlog_bytes: self.outboxes.backlog_bytes(client),
                now,
            };
            (client, view)
        }))
    }

    fn find_group(&self, kind: Kind, name: &[u8]) -> Option<GroupId> {
        self.groups.find_group(kind, name)
    }

    fn budget_used_bytes(&mut self) -> usize {
        self.outboxes.ledger.post();
        self.outboxes.ledger.used_bytes()
    }

    fn kill(&mut self, client: ClientId, hold: Arc<Hold>) {
        self.outboxes.abandon(client);
        self.intake
            .close(client, Some(hold), &mut self.outboxes.ledger);
    }
}
