//! The sequence stage: runs the requests that have passed the fence, and submits batches.

use super::{Connections, is_full};
use crate::catalog::Clearance;
use crate::command::CommandState;
use crate::engine::Socket;
use crate::engine::fenced::{FencedInput, FencedRequests};
use crate::output::Outboxes;
use crate::pipeline::{SequencerHandle, Stamp};

impl<S: Socket> Connections<S> {
    /// The stamp that lets both the oldest query and the oldest publish pass: the later of theirs.
    pub fn next_stamp(&self) -> Option<Stamp> {
        self.fenced.next_stamps().map(|(stamp, _)| stamp).max()
    }

    pub fn awaits_poll(&self) -> bool {
        self.fenced
            .next_stamps()
            .any(|(stamp, _)| self.polled < stamp)
    }

    pub fn can_sequence(&self, sequencer: &SequencerHandle) -> bool {
        self.fenced
            .next_stamps()
            .any(|(stamp, clearance)| sequencer.may_submit(stamp, clearance))
    }

    /// Runs the oldest requests at the fence if they have passed it, and submits them as one batch.
    pub fn sequence(
        &mut self,
        core: &mut CommandState,
        sequencer: &SequencerHandle,
        outboxes: &Outboxes,
    ) -> bool {
        let mut has_run = false;
        for clearance in [Clearance::Queries, Clearance::Publishes] {
            let may_go = |stamp| sequencer.may_submit(stamp, clearance);
            if let Some(fenced) = self.fenced.of(clearance).pop(may_go) {
                let input = self.run_passed(fenced, clearance, core, outboxes);
                self.submit(input, clearance, core, sequencer);
                self.fenced.stamp(|| sequencer.fence.stamp());
                has_run = true;
            }
        }
        has_run
    }

    /// Returns the batch's input.
    fn run_passed(
        &mut self,
        fenced: FencedInput,
        clearance: Clearance,
        core: &mut CommandState,
        outboxes: &Outboxes,
    ) -> Vec<u8> {
        let (mut input, mut waiting) = (fenced.input, fenced.requests.into_iter());
        while !is_full(core)
            && let Some(requests) = waiting.next()
        {
            let FencedRequests { client, span, .. } = requests;
            if !self.has_session(client, requests.session_id) {
                continue;
            }
            let unrun = self.serve(client, core, outboxes, |connection, caller, _, _| {
                connection.run_fenced(caller, &mut input, span, clearance)
            });
            if let Some(span) = unrun {
                self.fenced.publishes.push(FencedInput::copy_of(
                    &input,
                    FencedRequests { span, ..requests },
                ));
            }
            // A client that has its replies expects its next SUBSCRIBE to precede later publishes.
            self.mark_unchecked(client);
        }
        for requests in waiting.rev() {
            self.fenced.of(clearance).put_back(FencedInput {
                takes_room: fenced.takes_room,
                ..FencedInput::copy_of(&input, requests)
            });
        }
        input
    }

    /// Submits what has been planned without the fence.
    pub fn submit_changes(&mut self, core: &mut CommandState, sequencer: &SequencerHandle) {
        self.submit(Vec::new(), Clearance::Unfenced, core, sequencer);
    }

    fn submit(
        &mut self,
        input: Vec<u8>,
        clearance: Clearance,
        core: &mut CommandState,
        sequencer: &SequencerHandle,
    ) {
        if core.batch.size() == 0 {
            return;
        }
        while self
            .in_flight
            .front()
            .is_some_and(|batch| batch.strong_count() == 0)
        {
            self.in_flight.pop_front();
        }
        core.counters.batches += 1;
        core.groups.admission.post();
        let plan = core.batch.take(core.server.now());
        self.in_flight.push_back(sequencer.submit(
            self.buffer.freeze(input, &self.budget),
            plan,
            clearance,
        ));
        self.last_batch += 1;
    }

    pub(super) fn is_in_flight(&self, batch: u64) -> bool {
        let age = self.last_batch.checked_sub(batch).map(|age| age as usize);
        let batch = age.and_then(|age| self.in_flight.iter().nth_back(age));
        batch.is_some_and(|batch| batch.strong_count() > 0)
    }
}
