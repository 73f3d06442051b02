//! Cores and the wires to their clients, moved one random step at a time.

use std::cell::{Cell, RefCell, RefMut};
use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;
use std::time::Duration;

use corecast::config::Config;
use corecast::engine::{Engine, Lane};
use corecast::ids::ClientId;
use corecast::ids::CoreId;
use corecast::pipeline::{Limits, Stamp, Wiring};
use corecast::routing::NameHasher;
use corecast::server::Server;
use corecast::sync::Doorbell;
use fastrand::Rng;

use crate::heap;
use crate::sans_io::{FakeHost, identity};
use crate::seeds::pick;
use crate::wire::{Clock, Peer, Wire, WireSocket};

/// Far more than any run needs, so that a livelock fails instead of hanging.
const MAX_STEPS: u64 = 20_000_000;

/// A connection's number in the rig, and its id in HELLO. It is never reused.
pub type Client = usize;

#[derive(Default)]
struct Alarm(AtomicBool);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Falling asleep takes several steps, so that other cores can act between them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Awake,
    FoundNoWork,
    Armed,
    Peeked,
    Asleep,
}

#[derive(Clone, Copy)]
enum Stage {
    Poll,
    Read,
    Probe,
    Peek,
    Sequence,
    Match,
    Apply,
    Flush(Lane),
}

struct Core {
    engine: Engine<WireSocket>,
    alarm: Arc<Alarm>,
    phase: Phase,
    /// A poll takes two steps, so that input can arrive in the middle.
    poll_begun: Option<Stamp>,
    /// Some stages appear more often than others, so that different queues fill.
    stages: Vec<Stage>,
    wires: Vec<(ClientId, Rc<RefCell<Wire>>)>,
}

impl Core {
    fn new(engine: Engine<WireSocket>, alarm: Arc<Alarm>, rng: &mut Rng) -> Self {
        let flushes = [Lane::Replies, Lane::Pushes].map(Stage::Flush);
        let stages = [
            Stage::Poll,
            Stage::Read,
            Stage::Probe,
            Stage::Peek,
            Stage::Sequence,
            Stage::Match,
            Stage::Apply,
        ];
        let stages = stages.into_iter().chain(flushes);
        Self {
            engine,
            alarm,
            phase: Phase::Awake,
            poll_begun: None,
            stages: stages
                .flat_map(|stage| vec![stage; pick(rng, &[1, 2, 6])])
                .collect(),
            wires: Vec::new(),
        }
    }

    fn can_run(&self) -> bool {
        if self.phase != Phase::Asleep || self.alarm.0.load(Relaxed) {
            return true;
        }
        // Checked at once, because an unrelated event could wake the core and hide the hang.
        assert!(
            !self.engine.has_work(),
            "a core sleeps although it has work"
        );
        self.has_events()
    }

    fn has_events(&self) -> bool {
        self.alarm.0.load(Relaxed) || self.wires.iter().any(|(_, w)| w.borrow().has_events())
    }

    /// `is_quiet` is what a peek at a core finds.
    fn step(&mut self, rng: &mut Rng, is_quiet: impl Fn(CoreId) -> bool) {
        let peek = |core: &Self| {
            let engine = &core.engine;
            engine.peek(|cores| cores.filter(|&core| is_quiet(core)).collect())
        };
        self.phase = match self.phase {
            Phase::Awake if self.poll_begun.is_some() => {
                self.end_poll();
                Phase::Awake
            }
            Phase::Awake if self.engine.has_work() => {
                match pick(rng, &self.stages) {
                    Stage::Peek => peek(self),
                    stage => self.run(stage),
                }
                Phase::Awake
            }
            Phase::Awake => Phase::FoundNoWork,
            Phase::FoundNoWork => {
                self.engine.arm();
                Phase::Armed
            }
            Phase::Armed => {
                peek(self);
                Phase::Peeked
            }
            Phase::Peeked if !self.engine.has_work() => {
                self.engine.rest();
                Phase::Asleep
            }
            Phase::Peeked | Phase::Asleep => {
                if rng.u8(..32) == 0 {
                    self.engine.release_buffers();
                }
                self.wake();
                self.run(Stage::Poll);
                Phase::Awake
            }
        };
    }

    fn wake(&mut self) {
        self.engine.resume();
        self.engine.disarm();
        self.phase = Phase::Awake;
    }

    fn run(&mut self, stage: Stage) {
        match stage {
            Stage::Poll => self.poll_begun = Some(self.engine.begin_poll()),
            Stage::Read => _ = self.engine.read(),
            Stage::Probe => _ = self.engine.probe(),
            Stage::Peek => unreachable!("it needs the other cores"),
            Stage::Sequence => _ = self.engine.sequence(),
            Stage::Match => _ = self.engine.match_next(),
            Stage::Apply => _ = self.engine.apply_next(),
            Stage::Flush(Lane::Pushes) if self.engine.corks_pushes() => {}
            Stage::Flush(lane) => _ = self.engine.flush_next(lane),
        }
    }

    fn end_poll(&mut self) {
        self.alarm.0.store(false, Relaxed);
        self.wires.retain(|(_, w)| !w.borrow().closed_by_broker);
        for &(slot, ref wire) in &self.wires {
            let events = mem::take(&mut wire.borrow_mut().events);
            if events.hung_up {
                self.engine.on_hang_up(slot);
            } else if events.readable {
                self.engine.on_readable(slot);
            }
            if events.writable {
                self.engine.on_writable(slot);
            }
        }
        let begun = self.poll_begun.take().expect("a poll has begun");
        self.engine.end_poll(begun);
    }
}

pub struct Rig {
    rng: Rng,
    clock: Clock,
    host: FakeHost,
    pub server: Arc<Server>,
    cores: Vec<Core>,
    /// Indices of cores, some repeated, so that one core can lag far behind the others.
    turns: Vec<usize>,
    wires: Vec<Rc<RefCell<Wire>>>,
    /// The clients that read what they are sent.
    readers: Vec<Client>,
    steps: u64,
    /// The connections that have been moved.
    pub moves: usize,
    /// Has every core claim at each step that it has polled, which puts the fence out of action.
    pub defeats_fence: bool,
}

impl Rig {
    /// Picks the number of cores, their speeds and their credit.
    pub fn new(rng: &mut Rng, config: Config) -> Self {
        let default = Limits::default();
        let limits = Limits {
            credit_batches: pick(
                rng,
                &[1, 2, 4, default.credit_batches, default.credit_batches],
            ),
            credit_bytes: pick(rng, &[1, 500, default.credit_bytes, default.credit_bytes]),
        };
        let host = FakeHost::default();
        let server = Server::new(config, host.clone(), 64 << 30);
        let alarms: Vec<Arc<Alarm>> = (0..rng.usize(1..=8)).map(|_| Arc::default()).collect();
        let doorbell = |alarm: &Arc<Alarm>| Arc::new(Doorbell::new(Arc::clone(alarm).into()));
        let doorbells: Vec<_> = alarms.iter().map(doorbell).collect();
        let ports = Wiring::mesh(&doorbells, &NameHasher::with_seed(rng.u64(..)), limits);
        let cores: Vec<_> = (ports.into_iter().zip(alarms))
            .map(|(port, alarm)| Core::new(Engine::new(port, Arc::clone(&server)), alarm, rng))
            .collect();
        Self {
            turns: (0..cores.len())
                .flat_map(|core| vec![core; pick(rng, &[1, 4, 4, 12])])
                .collect(),
            rng: rng.fork(),
            clock: Clock::default(),
            host,
            server,
            cores,
            wires: Vec::new(),
            readers: Vec::new(),
            steps: 0,
            moves: 0,
            defeats_fence: false,
        }
    }

    /// Connects a client to a random core.
    pub fn connect(&mut self, window_bytes: usize) -> Client {
        let client = self.wires.len();
        let wire = Rc::new(RefCell::new(Wire::new(self.clock.clone(), window_bytes)));
        let core = self.rng.usize(..self.cores.len());
        let core = &mut self.cores[core];
        let socket = WireSocket(Rc::clone(&wire));
        let slot = {
            let _engine = heap::counting(true);
            core.engine.connect(socket, identity(client))
        };
        // Registering a socket reports it as writable, which also wakes the core.
        wire.borrow_mut().events.writable = true;
        core.wires.push((slot, Rc::clone(&wire)));
        self.wires.push(wire);
        self.readers.push(client);
        client
    }

    pub fn wire(&self, client: Client) -> RefMut<'_, Wire> {
        self.wires[client].borrow_mut()
    }

    pub fn clients(&self) -> usize {
        self.wires.len()
    }

    pub fn now(&self) -> Duration {
        Duration::from_micros(self.host.microseconds.load(Relaxed))
    }

    pub fn stop_reading(&mut self, client: Client) {
        self.readers.retain(|&reader| reader != client);
    }

    /// Lets one core run one stage, or one client read.
    pub fn step(&mut self) {
        self.steps += 1;
        assert!(self.steps < MAX_STEPS, "the cores never come to rest");
        if self.rng.u8(..4) > 0 {
            self.step_a_core();
        } else if !self.readers.is_empty() {
            let mut wire = self.wires[pick(&mut self.rng, &self.readers)].borrow_mut();
            if let unread_bytes @ 1.. = wire.unread_bytes() {
                let some_bytes = self.rng.usize(1..=unread_bytes);
                wire.consume(pick(&mut self.rng, &[some_bytes, unread_bytes]));
            }
        }
    }

    fn step_a_core(&mut self) {
        if self.defeats_fence {
            for core in self
                .cores
                .iter_mut()
                .filter(|core| core.poll_begun.is_none())
            {
                core.engine.end_poll(core.engine.begin_poll());
            }
        }
        let number = pick(&mut self.rng, &self.turns);
        let (before, rest) = self.cores.split_at_mut(number);
        let (core, after) = rest.split_first_mut().expect("it has a turn");
        let other = |core: CoreId| {
            before
                .get(core.index())
                .unwrap_or_else(|| &after[core.index() - number - 1])
        };
        let _engine = heap::counting(true);
        if core.can_run() {
            core.step(&mut self.rng, |core| !other(core).has_events());
        }
    }

    /// Stops all cores as the workers do, and tries to move a random connection to a random core.
    pub fn move_a_connection(&mut self) {
        for core in &mut self.cores {
            core.wake();
            core.run(Stage::Poll);
            core.end_poll();
        }
        self.cores
            .iter_mut()
            .for_each(|core| core.run(Stage::Probe));
        let [from, to] = [(); 2].map(|()| self.rng.usize(..self.cores.len()));
        let Some(index) = self.rng.choice(0..self.cores[from].wires.len()) else {
            return;
        };
        let client = self.cores[from].wires[index].0;
        let mut engines = Vec::from_iter(self.cores.iter_mut().map(|core| &mut core.engine));
        let steps_left = Cell::new(pick(&mut self.rng, &[1, 3, usize::MAX, usize::MAX]));
        let has_time = || steps_left.replace(steps_left.get().saturating_sub(1)) > 0;
        let Some(slot) = Engine::move_connection(&mut engines, from, client, to, has_time) else {
            return;
        };
        let (_, wire) = self.cores[from].wires.swap_remove(index);
        wire.borrow_mut().events.writable = true;
        self.cores[to].wires.push((slot, wire));
        self.moves += 1;
    }

    /// Runs until every core sleeps and every reader has read all that it was sent.
    pub fn settle(&mut self) {
        while self.cores.iter().any(Core::can_run)
            || (self.readers.iter()).any(|&client| self.wire(client).unread_bytes() > 0)
        {
            (0..16).for_each(|_| self.step());
        }
    }

    /// Lets time pass, with a tick on every core each second.
    pub fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.host.microseconds.fetch_add(1_000_000, Relaxed);
            for core in &mut self.cores {
                let _engine = heap::counting(true);
                core.wake();
                core.engine.tick();
            }
            self.settle();
        }
    }

    /// Closes the remaining connections, and checks that nothing is left of any.
    pub fn shut_down(&mut self) {
        for wire in &self.wires {
            let mut wire = wire.borrow_mut();
            if wire.peer == Peer::Open {
                wire.close(Peer::HalfClosed);
            }
        }
        self.settle();
        for (client, wire) in self.wires.iter().enumerate() {
            assert!(wire.borrow().closed_by_broker, "client {client} stays open");
        }
        self.wait(1);
        for (number, core) in self.cores.iter().enumerate() {
            assert!(core.engine.is_empty(), "core {number} keeps some state");
        }
    }
}
