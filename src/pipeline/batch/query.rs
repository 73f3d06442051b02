//! Questions that every core must answer, such as PUBSUB CHANNELS, CLIENT LIST and INFO.
//!
//! A survey rides in a batch. Each core adds its part in the match stage, and the
//! origin writes the reply in its place in the deliver stage.

use std::sync::{Arc, Mutex};

use crate::counters::{CoreReport, Counters, Eviction};
use crate::ids::{ClientId, CoreId, GroupId, Kind};
use crate::resp::Writer;
use crate::routing::Routes;
use crate::session::ClientView;
use crate::sync::Pause;

/// One core, as a survey may see it.
pub struct CoreView<'a> {
    pub id: CoreId,
    /// As of the survey's ticket.
    pub routes: &'a Routes,
    pub counters: &'a mut Counters,
    pub clients: &'a mut dyn Clients,
}

impl CoreView<'_> {
    pub fn report(self) -> CoreReport {
        CoreReport {
            counters: self.counters.clone(),
            channels: self.routes.table(Kind::Channel).len() as u64,
            shard_channels: self.routes.table(Kind::ShardChannel).len() as u64,
            patterns: self.routes.pattern_count() as u64,
            ..self.clients.report()
        }
    }
}

/// A core's open connections, as of the latest command parsed for each.
pub trait Clients {
    fn iter(&self) -> Box<dyn Iterator<Item = (ClientId, ClientView<'_>)> + '_>;
    fn find_group(&self, kind: Kind, name: &[u8]) -> Option<GroupId>;

    /// The figures that concern connections.
    fn report(&mut self) -> CoreReport;
    /// Keeps `hold` until the disconnects that a reload of the users caused have tickets.
    fn await_revoked(&mut self, hold: Arc<Pause>);
    /// Disconnects a client, and keeps `hold` until that has a ticket.
    fn kill(&mut self, client: ClientId, hold: Arc<Pause>);
    #[cfg_attr(not(feature = "nats"), allow(dead_code, reason = "no link calls it"))]
    fn evict(&mut self, client: ClientId, reason: Eviction);
}

pub trait CoreQuery: Send + Sync {
    fn ask(&self, core: CoreView);
    fn answer(&self, out: &mut Writer);
}

/// A survey made of two functions, which has `answer` see the cores' parts in their order.
pub fn survey<T: Send + 'static>(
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
