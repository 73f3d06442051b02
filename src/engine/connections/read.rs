//! The read stage: which connections are read in one iteration, and how far.

use std::mem;

use super::{Connections, DEPARTURES_SIZE, is_full};
use crate::catalog::Clearance;
use crate::command::CommandState;
use crate::engine::Socket;
use crate::engine::connection::ReadSize;
use crate::ids::ClientId;
use crate::output::Outboxes;
use crate::pipeline::{CreditLevel, SequencerHandle};
use crate::script::turn;
use crate::sync::Resumption;

/// A check of one connection ends after it has run this much, or at the latest after so many reads,
/// which is more than a socket holds. Otherwise a flood of changes would keep the fence shut.
const CHECKED_BYTES: usize = 16 << 10;
const CHECKED_READS: usize = 64;

impl<S: Socket> Connections<S> {
    pub fn can_read(&self, core: &CommandState, sequencer: &SequencerHandle) -> bool {
        let has_turns = || {
            let needed = if self.ready.is_empty() {
                CreditLevel::Ample
            } else {
                CreditLevel::Reserve
            };
            !(self.ready.is_empty() && self.deferred.is_empty())
                && self.fenced.publishes.has_room(0)
                && sequencer.credit_level(Clearance::Publishes) >= needed
        };
        (self.can_check
            || !self.departing.is_empty()
            || !self.scripts.is_empty()
            || core.batch.size() > 0
            || has_turns())
            && sequencer.credit_level(Clearance::Unfenced) != CreditLevel::None
            && !self.budget.is_exceeded()
    }

    /// Reads connections until the batch is full, and submits what need not wait at the fence.
    pub fn read(
        &mut self,
        size: ReadSize,
        core: &mut CommandState,
        sequencer: &SequencerHandle,
        outboxes: &Outboxes,
    ) {
        self.run_scripts(core, outboxes);
        let credit_level = sequencer.credit_level(Clearance::Publishes);
        if credit_level == CreditLevel::Ample {
            self.ready.append(&mut self.deferred);
        }
        if credit_level >= CreditLevel::Reserve && size == ReadSize::Full {
            self.read_ready(core, credit_level, outboxes);
        }
        self.check_the_rest(core, outboxes);
        self.queue_buffer();
        self.fenced.stamp(|| sequencer.fence.stamp());
        let mut size_limit = core.batch.size() + DEPARTURES_SIZE;
        while core.batch.size() < size_limit
            && let Some(client) = self.departing.pop_front()
        {
            self.depart(client, core);
            // Closing a socket costs as much as many steps.
            size_limit = size_limit.saturating_sub(8);
        }
        if self.revoked.is_empty() {
            self.revokers
                .drain(..)
                .for_each(|pause| core.batch.keep(pause));
        }
        self.submit_changes(core, sequencer);
        let oldest = self.unchecked.iter().map(|&(_, stamp)| stamp).min();
        sequencer.fence.advance(oldest.unwrap_or(self.polled));
    }

    /// Comes before all other reading, so that no new script overtakes those that wait.
    fn run_scripts(&mut self, core: &mut CommandState, outboxes: &Outboxes) {
        while !self.scripts.is_empty()
            && !is_full(core)
            && !self.budget.is_exceeded()
            && self.script_turn.try_take()
            && let Some(Resumption {
                client,
                session_id,
                count,
            }) = self.scripts.pop_front()
        {
            if self.has_session(client, session_id) && self[client].awaits_turn() {
                self[client].resume(count);
                self.read_once(client, ReadSize::Probe, core, outboxes);
                self.mark_unchecked(client);
            }
            // The first try to end the new rest is left to the next read.
            if turn::is_resting() {
                break;
            }
        }
    }

    fn read_ready(
        &mut self,
        core: &mut CommandState,
        credit_level: CreditLevel,
        outboxes: &Outboxes,
    ) {
        for _ in 0..self.ready.len() {
            if is_full(core)
                || self.budget.is_exceeded()
                || !self.fenced.publishes.has_room(self.buffer.len())
            {
                break;
            }
            let client = self.ready.pop_front().expect("it is this long");
            // It may have been probed to its end since, and may even have gone.
            let Some(connection) = self.get(client).filter(|it| it.is_ready) else {
                continue;
            };
            if credit_level != CreditLevel::Ample && self.is_in_flight(connection.last_batch) {
                self.deferred.push_back(client);
                continue;
            }
            let can_read = connection.can_read();
            self[client].is_ready = false;
            if can_read && self.read_once(client, ReadSize::Full, core, outboxes) >= CHECKED_BYTES {
                self[client].is_unchecked = false;
            }
        }
    }

    /// Probes the unchecked connections that have not had their turn, or have more to give.
    fn check_the_rest(&mut self, core: &mut CommandState, outboxes: &Outboxes) {
        let mut unchecked = mem::take(&mut self.unchecked);
        self.can_check = false;
        unchecked.retain(|&(client, _)| {
            let (mut executed_bytes, mut reads) = (0, 0);
            while let Some(connection) = self.slots.get_mut(client.index()) {
                connection.is_unchecked &= connection.may_have_change()
                    && executed_bytes < CHECKED_BYTES
                    && reads < CHECKED_READS;
                if !connection.is_unchecked || !connection.can_read() {
                    return connection.is_unchecked;
                } else if reads == 0 && is_full(core) || self.budget.is_exceeded() {
                    self.can_check = true;
                    return true;
                }
                executed_bytes += self.read_once(client, ReadSize::Probe, core, outboxes);
                reads += 1;
            }
            false
        });
        self.unchecked = unchecked;
    }

    fn read_once(
        &mut self,
        client: ClientId,
        size: ReadSize,
        core: &mut CommandState,
        outboxes: &Outboxes,
    ) -> usize {
        if self.buffer.is_full() {
            self.queue_buffer();
        }
        let before = core.counters.input_bytes;
        let executed_bytes = self.serve(
            client,
            core,
            outboxes,
            |connection, caller, buffer, fenced| connection.read(caller, size, buffer, fenced),
        );
        let load = &mut self.slots[client.index()].load;
        self.loads
            .on_read(client, load, core.counters.input_bytes - before);
        executed_bytes
    }

    fn queue_buffer(&mut self) {
        if let Some(fenced) = self.buffer.take_fenced() {
            self.fenced.publishes.push(fenced);
        }
    }
}
