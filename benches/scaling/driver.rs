//! Gives one engine's stages their turns as the event loop does, and plays its clients.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use corecast::engine::{Engine, Lane};
use corecast::ids::ClientId;
use corecast::pipeline::Wiring;
use corecast::server::Server;
use corecast::session::{Address, Identity};

use crate::load::{Load, PUBLISHERS};
use crate::socket::MemorySocket;

const FLUSH_SLICE: Duration = Duration::from_micros(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Read,
    Sequence,
    Match,
    Apply,
    Flush,
}

pub struct Driver {
    pub engine: Engine<MemorySocket>,
    /// The next to run.
    pub stage: Stage,
    /// How many more batches this turn may match or apply.
    batches_left: usize,
    subscribers: Vec<ClientId>,
    /// Those that have more to send, or are owed replies.
    publishers: Vec<Publisher>,
    may_have_replies: bool,
}

struct Publisher {
    client: ClientId,
    pipelines: std::ops::Range<usize>,
    reply_bytes: usize,
    /// The replies to all that it has sent.
    expected_bytes: usize,
}

impl Driver {
    pub fn new(port: Wiring, server: &Arc<Server>) -> Self {
        Self {
            engine: Engine::new(port, Arc::clone(server)),
            stage: Stage::Read,
            batches_left: 0,
            subscribers: Vec::new(),
            publishers: Vec::new(),
            may_have_replies: false,
        }
    }

    pub fn connect(&mut self, inputs: Arc<[Vec<u8>]>) -> ClientId {
        let address = || Address::Tcp(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), 0));
        let identity = Identity {
            id: self.engine.connections() as u64,
            peer: address(),
            local: address(),
            descriptor: -1,
        };
        self.engine.connect(MemorySocket::new(inputs), identity)
    }

    pub fn send(&mut self, client: ClientId, input: usize) {
        self.engine.socket_mut(client).offer(input);
        self.engine.on_readable(client);
    }

    pub fn add_subscriber(&mut self, requests: &[u8]) {
        let client = self.connect([requests.to_vec()].into());
        self.send(client, 0);
        self.subscribers.push(client);
    }

    /// Takes this core's share. Clients are dealt out in turn, as the acceptor does.
    pub fn add_subscribers(&mut self, load: &Load, core: usize, cores: usize) {
        for requests in load.subscriptions.iter().skip(core).step_by(cores) {
            self.add_subscriber(requests);
        }
    }

    /// They start at the next turn. What subscribers were sent before is not counted.
    pub fn add_publishers(&mut self, load: &Load, core: usize, cores: usize) {
        self.take_pushed_bytes();
        for number in (core..PUBLISHERS).step_by(cores) {
            let client = self.connect(Arc::clone(&load.pipelines));
            self.publishers.push(Publisher {
                client,
                pipelines: number..number + load.pipelines_per_publisher,
                reply_bytes: load.reply_bytes,
                expected_bytes: 0,
            });
        }
        self.may_have_replies = true;
    }

    /// What the subscribers have been sent since the last call.
    pub fn take_pushed_bytes(&mut self) -> usize {
        let take = |&client| std::mem::take(&mut self.engine.socket_mut(client).output_bytes);
        self.subscribers.iter().map(take).sum()
    }

    /// Whether all that its own clients send has been answered, and flushed on every core.
    pub fn is_done(&self) -> bool {
        self.publishers.is_empty()
            && !self.engine.has_work()
            && !self.engine.has_batches_in_flight()
    }

    pub fn turn(&mut self) {
        self.step(true);
        while self.stage != Stage::Read {
            self.step(true);
        }
    }

    /// Runs the next stage, and returns whether it had anything to do.
    /// Without `may_take_batch`, matching and applying act as if their ring were empty.
    pub fn step(&mut self, may_take_batch: bool) -> bool {
        let mut has_worked;
        self.stage = match self.stage {
            Stage::Read => {
                self.poll();
                has_worked = self.engine.read();
                if self.engine.awaits_poll() {
                    self.poll();
                    has_worked |= self.engine.read();
                }
                Stage::Sequence
            }
            Stage::Sequence => {
                has_worked = self.engine.sequence();
                self.batches_left = self.engine.batches_waiting();
                self.stage_for_batches()
            }
            Stage::Match => {
                has_worked = may_take_batch && self.engine.match_next();
                Stage::Apply
            }
            Stage::Apply => {
                has_worked = may_take_batch && self.engine.apply_next();
                self.batches_left -= 1;
                if self.engine.batches_waiting() == 0 {
                    self.batches_left = 0;
                }
                self.stage_for_batches()
            }
            Stage::Flush => {
                has_worked = self.engine.has_output();
                self.flush();
                Stage::Read
            }
        };
        has_worked
    }

    fn stage_for_batches(&self) -> Stage {
        match self.batches_left {
            0 => Stage::Flush,
            _ => Stage::Match,
        }
    }

    /// Each publisher that has all its replies sends its next pipeline.
    fn poll(&mut self) {
        let engine = &mut self.engine;
        let begun = engine.begin_poll();
        if std::mem::take(&mut self.may_have_replies) {
            self.publishers.retain_mut(|publisher| {
                let socket = engine.socket_mut(publisher.client);
                if socket.output_bytes < publisher.expected_bytes {
                    return true;
                }
                assert_eq!(socket.output_bytes, publisher.expected_bytes);
                let Some(pipeline) = publisher.pipelines.next() else {
                    return false;
                };
                socket.offer(pipeline);
                publisher.expected_bytes += publisher.reply_bytes;
                engine.on_readable(publisher.client);
                true
            });
        }
        engine.end_poll(begun);
    }

    fn flush(&mut self) {
        while self.engine.flush_next(Lane::Replies) {
            self.may_have_replies = true;
        }
        let start = Instant::now();
        if !self.engine.corks_pushes() {
            while self.engine.flush_next(Lane::Pushes) && start.elapsed() < FLUSH_SLICE {}
        }
    }
}
