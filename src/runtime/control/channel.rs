//! How threads off the data path have something done on every core.
//!
//! Unlike a query in a batch, a control message is answered even if another core is stuck.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use crate::runtime::core::Core;
use crate::sync::Doorbell;

/// A core that takes longer than this over one iteration of its loop counts as stuck.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// More than there are threads that ask, so only a stuck core's queue fills.
const WAITING_MESSAGES: usize = 4;

/// Runs on a core between two iterations of its loop.
pub type ControlMessage = Box<dyn FnOnce(&mut Core) + Send>;

#[derive(Clone, Default)]
pub struct ControlChannel(Vec<(Sender<ControlMessage>, Arc<Doorbell>)>);

impl ControlChannel {
    pub fn add(&mut self, doorbell: Arc<Doorbell>) -> Receiver<ControlMessage> {
        let (control_messages, receiver) = crossbeam_channel::bounded(WAITING_MESSAGES);
        self.0.push((control_messages, doorbell));
        receiver
    }

    /// Blocks until every core has run `message`. A core that is stuck gives `None`.
    pub fn ask<T: Send + 'static>(&self, message: fn(&mut Core) -> T) -> Vec<Option<T>> {
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        let send = |(control_messages, doorbell): &(Sender<ControlMessage>, Arc<Doorbell>)| {
            let (answer, answered) = crossbeam_channel::bounded(1);
            let message = Box::new(move |core: &mut Core| _ = answer.send(message(core)));
            // Waiting for room would use up the other cores' time, and they would seem stuck too.
            _ = control_messages.try_send(message);
            doorbell.ring();
            answered
        };
        let pending: Vec<_> = self.0.iter().map(send).collect();
        let answers = pending.iter().map(|core| core.recv_deadline(deadline).ok());
        answers.collect()
    }

    /// Blocks until the first core has run `message`, however long that takes.
    pub fn ask_first<T: Send + 'static>(
        &self,
        message: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> T {
        let ((control_messages, doorbell), (answer, answered)) =
            (&self.0[0], crossbeam_channel::bounded(1));
        _ = control_messages.send(Box::new(move |core| _ = answer.send(message(core))));
        doorbell.ring();
        answered.recv().expect("a core runs until the process ends")
    }

    /// Whether every core answers, and with true.
    pub fn all(&self, message: fn(&mut Core) -> bool) -> bool {
        self.ask(message).iter().all(|answer| *answer == Some(true))
    }
}
