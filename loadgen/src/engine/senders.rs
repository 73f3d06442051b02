//! Decides which of a worker's publishers sends how much and when, within the pipeline, the window
//! and the schedule, and moves their bytes.

use std::collections::VecDeque;

use mio::Registry;
use mio::event::Event;

use super::connection::{Connection, Disconnect};
use super::plan::Plan;
use super::publisher::Publisher;
use super::recorder::Recorder;
use super::schedule::Schedule;
use super::shared::Shared;

pub struct Sender<'a> {
    pub publisher: Publisher<'a>,
    /// The connection, or `None` after a disconnect.
    pub connection: Option<Connection>,
    is_queued: bool,
}

impl<'a> Sender<'a> {
    pub fn new(publisher: Publisher<'a>, connection: Connection) -> Self {
        Self {
            publisher,
            connection: Some(connection),
            is_queued: true,
        }
    }

    /// Runs `step` if the connection is open, and halts the run if it fails.
    fn attempt(
        &mut self,
        shared: &Shared,
        step: impl FnOnce(&mut Publisher, &mut Connection) -> Result<(), Disconnect>,
    ) {
        if let Some(connection) = &mut self.connection
            && let Err(disconnect) = step(&mut self.publisher, connection)
        {
            self.connection = None;
            shared.halt(format!("publisher {}: {disconnect}", self.publisher.id));
        }
    }
}

pub struct Senders<'a> {
    pub all: Vec<Sender<'a>>,
    pub published: u64,
    /// For each write at a fixed rate, how overdue its first message was.
    pub send_lag: Recorder,
    schedule: Option<Schedule>,
    worker: usize,
    /// The senders that may have room, in round-robin order.
    queue: VecDeque<usize>,
    is_stopped: bool,
}

impl<'a> Senders<'a> {
    pub fn new(worker: usize, all: Vec<Sender<'a>>, plan: &Plan) -> Self {
        Self {
            published: 0,
            send_lag: Recorder::new(plan.warmup_end_ns),
            schedule: plan.schedule(worker, all.len()),
            worker,
            queue: (0..all.len()).collect(),
            is_stopped: false,
            all,
        }
    }

    pub fn handle_event(
        &mut self,
        index: usize,
        event: &Event,
        registry: &Registry,
        buffer: &mut [u8],
        shared: &Shared,
    ) {
        self.all[index].attempt(shared, |publisher, connection| {
            connection.receive(event, registry, buffer, |input| {
                publisher.handle_input(input)
            })?;
            publisher.flush(|bytes| connection.send(bytes))
        });
        self.enqueue(index);
    }

    /// Sends all that may be sent now.
    pub fn publish(&mut self, shared: &Shared) {
        while let Some(&index) = self.queue.front()
            && !self.is_stopped
            && shared.halt_reason().is_none()
        {
            let sender = &mut self.all[index];
            let room = sender.publisher.room();
            if room > 0 {
                let now_ns = shared.clock.now_ns();
                let count = match self.schedule.as_mut().map_or(room, |s| s.due(now_ns)) {
                    0 => 0,
                    due => shared.window.admit(self.worker, due.min(room)),
                };
                if count == 0 {
                    return;
                }
                if let Some(schedule) = &mut self.schedule {
                    let due_ns = schedule.take(count);
                    self.send_lag.record(due_ns(0), now_ns, 1);
                    sender.publisher.fill(count, due_ns);
                } else {
                    sender.publisher.fill(count, |_| now_ns);
                }
                self.published += count as u64;
                sender.attempt(shared, |publisher, connection| {
                    publisher.flush(|bytes| connection.send(bytes))
                });
            }
            sender.is_queued = false;
            self.queue.pop_front();
            self.enqueue(index);
        }
    }

    /// When the schedule next needs the worker awake. With no sender free, an answer will wake it.
    pub fn wake_ns(&self) -> Option<u64> {
        let can_send = !self.is_stopped && !self.queue.is_empty();
        self.schedule.as_ref().filter(|_| can_send)?.wake_ns()
    }

    /// Messages of the schedule that have not been sent.
    pub fn unsent(&self) -> u64 {
        self.schedule.as_ref().map_or(0, Schedule::remaining)
    }

    /// Starts no more publishes, and returns how many deliveries those so far call for.
    pub fn stop(&mut self, plan: &Plan) -> u64 {
        self.is_stopped = true;
        let streams = self
            .all
            .iter()
            .flat_map(|s| s.publisher.sent.iter().zip(0..));
        streams
            .map(|(sent, audience)| sent * plan.topology.audience_size(audience) as u64)
            .sum()
    }

    fn enqueue(&mut self, index: usize) {
        let sender = &mut self.all[index];
        if !sender.is_queued && sender.publisher.room() > 0 {
            sender.is_queued = true;
            self.queue.push_back(index);
        }
    }
}
