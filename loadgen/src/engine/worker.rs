//! Runs one thread's edge-triggered poll over its share of the connections, through the
//! warm-up, the measurement and the drain.

use std::io::{self, ErrorKind};

use anyhow::Result;
use mio::{Events, Poll, Token, Waker};

use super::clock::{Timer, nanoseconds};
use super::connection::RECEIVE_BUFFER_BYTES;
use super::plan::Plan;
use super::receivers::{Receiver, Receivers};
use super::senders::{Sender, Senders};
use super::shared::Shared;
use crate::cpu::CpuMeter;

/// The timer and the waker only end a wait. Other tokens count the senders, then the receivers.
const WAKE: Token = Token(usize::MAX);
const EVENTS_PER_POLL: usize = 256;

pub struct Worker<'a> {
    pub senders: Senders<'a>,
    pub receivers: Receivers<'a>,
    id: usize,
    plan: &'a Plan,
    poll: Poll,
    events: Events,
    timer: Timer,
    /// All connections read into this one buffer, so that it stays in cache.
    buffer: Vec<u8>,
}

/// What a worker did between the warm-up and the end.
pub struct Measurement {
    pub seconds: f64,
    pub published: u64,
    pub delivered: u64,
    pub cpu_cores: f64,
}

impl<'a> Worker<'a> {
    pub fn new(
        id: usize,
        plan: &'a Plan,
        mut senders: Vec<Sender<'a>>,
        mut receivers: Vec<Receiver>,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        let sending = senders.iter_mut().flat_map(|s| &mut s.connection);
        let receiving = receivers.iter_mut().flat_map(|r| &mut r.connection);
        for (index, connection) in sending.chain(receiving).enumerate() {
            connection.register(poll.registry(), Token(index))?;
        }
        Ok(Self {
            senders: Senders::new(id, senders, plan),
            receivers: Receivers::new(receivers, plan),
            id,
            plan,
            timer: Timer::new(poll.registry(), WAKE)?,
            poll,
            events: Events::with_capacity(EVENTS_PER_POLL),
            buffer: vec![0; RECEIVE_BUFFER_BYTES],
        })
    }

    pub fn waker(&self) -> io::Result<Waker> {
        Waker::new(self.poll.registry(), WAKE)
    }

    pub fn run(&mut self, shared: &Shared) -> Result<Measurement> {
        let plan = self.plan;
        self.publish_until(plan.warmup_end_ns, shared, |_| true)?;

        let cpu = CpuMeter::of_this_thread()?;
        let started_ns = shared.clock.now_ns();
        let (published, delivered) = (self.senders.published, self.receivers.delivered);
        self.publish_until(plan.end_ns, shared, |_| true)?;
        let measurement = Measurement {
            seconds: (shared.clock.now_ns() - started_ns) as f64 / 1e9,
            published: self.senders.published - published,
            delivered: self.receivers.delivered - delivered,
            cpu_cores: cpu.cores().unwrap_or_default(),
        };

        // Dropping what is overdue would hide a stall at the end of a fixed-rate run.
        let send_deadline_ns = plan.end_ns + nanoseconds(plan.workload.drain_timeout);
        self.publish_until(send_deadline_ns, shared, |senders| senders.unsent() > 0)?;

        shared.end_publishing(self.senders.stop(plan));
        while !shared.is_finished() {
            self.poll_once(shared)?;
        }
        Ok(measurement)
    }

    fn publish_until(
        &mut self,
        deadline_ns: u64,
        shared: &Shared,
        has_work: impl Fn(&Senders) -> bool,
    ) -> io::Result<()> {
        while shared.clock.now_ns() < deadline_ns && shared.halt_reason().is_none() {
            self.senders.publish(shared);
            if !has_work(&self.senders) {
                break;
            }
            let wake_ns = self.senders.wake_ns().unwrap_or(deadline_ns);
            self.timer.set(shared.clock, wake_ns.min(deadline_ns))?;
            self.poll_once(shared)?;
        }
        Ok(())
    }

    /// Waits for events and handles them.
    fn poll_once(&mut self, shared: &Shared) -> io::Result<()> {
        match self.poll.poll(&mut self.events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        let (registry, buffer) = (self.poll.registry(), &mut self.buffer);
        let (senders, receivers) = (&mut self.senders, &mut self.receivers);
        let sender_count = senders.all.len();

        // Publishers go first, so that the server has work while this thread reads deliveries.
        for event in self.events.iter().filter(|e| e.token().0 < sender_count) {
            senders.handle_event(event.token().0, event, registry, buffer, shared);
            senders.publish(shared);
        }

        let mut has_received = false;
        for event in self.events.iter().filter(|e| e.token() != WAKE) {
            if let Some(index) = event.token().0.checked_sub(sender_count) {
                receivers.handle_event(index, event, registry, buffer, shared);
                has_received = true;
            }
        }
        if has_received {
            shared.set_delivered(self.id, receivers.delivered);
            shared.window.wake_waiting(|worker| {
                if worker != self.id {
                    shared.wake(worker);
                }
            });
        }
        Ok(())
    }
}
