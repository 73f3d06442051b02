//! How threads off the data path have something done on every core.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::core::Core;
use crate::pipeline::Doorbell;

/// A core that takes longer than this over one turn counts as stuck.
const PATIENCE: Duration = Duration::from_secs(2);
/// More than there are threads that ask, so only a stuck core's queue fills.
const WAITING_ERRANDS: usize = 4;

/// Run between two turns.
pub type Errand = Box<dyn FnOnce(&mut Core) + Send>;

#[derive(Clone, Default)]
pub struct Cores(Vec<(Sender<Errand>, Arc<Doorbell>)>);

impl Cores {
    pub fn add(&mut self, doorbell: Arc<Doorbell>) -> Receiver<Errand> {
        let (errands, receiver) = crossbeam_channel::bounded(WAITING_ERRANDS);
        self.0.push((errands, doorbell));
        receiver
    }

    /// Blocks until every core has run `errand`. A core that is stuck gives `None`.
    pub fn ask<T: Send + 'static>(&self, errand: fn(&mut Core) -> T) -> Vec<Option<T>> {
        let deadline = Instant::now() + PATIENCE;
        let send = |(errands, doorbell): &(Sender<Errand>, Arc<Doorbell>)| {
            let (answer, answered) = crossbeam_channel::bounded(1);
            let errand = Box::new(move |core: &mut Core| _ = answer.send(errand(core)));
            // Waiting for room would use up the other cores' time, and they would seem stuck too.
            _ = errands.try_send(errand);
            doorbell.ring();
            answered
        };
        let pending: Vec<_> = self.0.iter().map(send).collect();
        let answers = pending.iter().map(|core| core.recv_deadline(deadline).ok());
        answers.collect()
    }

    /// Whether every core answers, and with true.
    pub fn all(&self, errand: fn(&mut Core) -> bool) -> bool {
        self.ask(errand).iter().all(|answer| *answer == Some(true))
    }
}
