//! Queries that every core must answer, such as PUBSUB CHANNELS, CLIENT LIST and INFO.
//!
//! Such a query rides in a batch. Each core adds its part in the matching stage, and the origin
//! writes the reply in its place in the delivery stage.

use std::sync::{Arc, Mutex};

use crate::counters::{CoreReport, Counters, Eviction};
use crate::ids::{ClientId, CoreId};
use crate::resp::Writer;
use crate::routing::{GroupTable, Routes};
use crate::session::ClientView;
use crate::sync::Pause;

/// One core, as a query may see it.
pub struct CoreView<'a> {
    pub id: CoreId,
    /// As of the query's ticket.
    pub routes: &'a Routes,
    /// These two are as of the latest command that the core has run.
    pub groups: &'a GroupTable,
    pub clients: &'a dyn Clients,
    pub counters: &'a mut Counters,
    /// The engine carries these out once the batch is matched.
    pub close_requests: &'a mut Vec<CloseRequest>,
}

/// A query's way to close connections.
pub enum CloseRequest {
    /// Counts the client in the pause, which lasts until the disconnect has a ticket.
    Kill(ClientId, Arc<Pause>),
    Evict(ClientId, Eviction),
    /// The pause lasts until the disconnects that a reload of the users has caused have tickets.
    AwaitRevoked(Arc<Pause>),
}

/// A core's open connections.
pub trait Clients {
    fn iter(&self) -> Box<dyn Iterator<Item = (ClientId, ClientView<'_>)> + '_>;
    /// Adds the figures of the connections to those of the shard and the counters.
    fn report(&self, routes: &Routes, counters: &Counters) -> CoreReport;
}

pub trait CoreQuery: Send + Sync {
    fn ask(&self, core: CoreView);
    fn answer(&self, out: &mut Writer);
}

/// A query made of two functions, which has `answer` see the cores' parts in their order.
pub fn core_query<T: Send + 'static>(
    ask: impl Fn(CoreView) -> T + Send + Sync + 'static,
    answer: impl Fn(Vec<T>, &mut Writer) + Send + Sync + 'static,
) -> Box<dyn CoreQuery> {
    let parts = Mutex::new(Vec::new());
    Box::new(Gather { ask, answer, parts })
}

struct Gather<Ask, Answer, T> {
    ask: Ask,
    answer: Answer,
    parts: Mutex<Vec<(u16, T)>>,
}

impl<Ask, Answer, T: Send> CoreQuery for Gather<Ask, Answer, T>
where
    Ask: Fn(CoreView) -> T + Send + Sync,
    Answer: Fn(Vec<T>, &mut Writer) + Send + Sync,
{
    fn ask(&self, core: CoreView) {
        let part = (core.id.0, (self.ask)(core));
        self.parts
            .lock()
            .expect("a panic ends the process")
            .push(part);
    }

    fn answer(&self, out: &mut Writer) {
        let mut parts = self.parts.lock().expect("a panic ends the process");
        parts.sort_unstable_by_key(|&(core, _)| core);
        (self.answer)(parts.drain(..).map(|(_, part)| part).collect(), out);
    }
}
