//! Where the link to other nodes meets the pipeline: one more origin and one more destination.
//! It has rings and credit like a core, but no shard and no connections. The bridge has an
//! endpoint too, whose batches the link passes on like a core's.

use std::sync::Arc;
use std::time::Duration;

use super::shares::{self, MessageRange, WaitingShares};
use crate::catalog::Clearance;
use crate::ids::{ClientId, CoreId, Kind, Ticket};
use crate::output::Block;
use crate::pipeline::{
    Batch, BatchBuilder, CoreQuery, CreditLevel, CreditPermit, PublishRun, SequencerHandle, Stamp,
    Step, Wiring,
};
use crate::resp::{self, Parsed, Protocol, SizeLimits, Span, Writer, kind_of};
use crate::routing::Target;
use crate::sync::Doorbell;

/// Every later batch of this node waits for these, so they are small.
const BATCH_RUNS: usize = 256;
const BATCH_BYTES: usize = 256 << 10;
/// A byte of a record makes about this many times the work of a byte of a frame.
const RECORD_COST: usize = 8;
/// Messages of other nodes have no connection here, and get no reply.
const REMOTE: (ClientId, bool) = (ClientId(0), false);

pub struct ClusterEndpoint {
    sequencer: SequencerHandle,
    batch: BatchBuilder,
    words: Vec<Span>,
    /// The link's endpoint, if there is one and this is the bridge's.
    link: Option<CoreId>,
    /// Those of the node whose frames are being taken. The caller lends them.
    pub shares: WaitingShares,
}

/// A batch with publishes or subscription changes of this node.
pub struct Outgoing(Arc<Batch>);

/// A group, and the name in whose audience it is.
pub type NamedTarget = (Target, Box<[u8]>);

#[derive(Debug)]
pub struct NotAMessage;

impl ClusterEndpoint {
    /// Takes the last wiring, and has the others send it their publishes.
    pub fn split_off(wirings: &mut Vec<Wiring>) -> Self {
        let Wiring {
            sequencer,
            hasher,
            budget,
            ..
        } = wirings.pop().expect("the link has a wiring");
        wirings
            .iter_mut()
            .for_each(|core| core.endpoint = Some(sequencer.core));
        // It has no clients whose subscriptions or rank anybody would have to wait for.
        budget.withdraw();
        sequencer.fence.advance(Stamp::MAX);
        Self {
            batch: BatchBuilder::new(sequencer.core, wirings.len(), hasher, None),
            sequencer,
            words: Vec::new(),
            link: None,
            shares: WaitingShares::default(),
        }
    }

    /// `wiring` is that of any core.
    pub fn for_bridge(wiring: &Wiring, doorbell: Arc<Doorbell>) -> Self {
        let shards = wiring.shards();
        Self {
            sequencer: wiring.sequencer.for_bridge(doorbell),
            batch: BatchBuilder::new(CoreId::BRIDGE, shards, wiring.hasher.clone(), None),
            words: Vec::new(),
            link: wiring.endpoint,
            shares: WaitingShares::default(),
        }
    }

    /// From now on, gives `take` every batch with publishes that are not from Redis, in
    /// ticket order. `take` must not wait.
    pub fn tap(&self, take: impl Fn(Outgoing) + Send + 'static) {
        self.sequencer.set_tap(Some(Box::new(move |batch| {
            let mut runs = batch.plan.steps.iter().filter_map(Step::as_run);
            if !batch.plan.is_bridged && runs.next().is_some() {
                take(Outgoing(Arc::clone(batch)));
            }
        })));
    }

    pub fn untap(&self) {
        self.sequencer.set_tap(None);
    }

    pub fn rings(&self) -> &SequencerHandle {
        &self.sequencer
    }

    pub fn has_credit(&self, clearance: Clearance) -> bool {
        self.sequencer.credit_level(clearance) == CreditLevel::Ample
    }

    pub fn has_batches_waiting(&self) -> bool {
        self.sequencer.has_batches_waiting()
    }

    /// Takes the batches that wait now, in ticket order. The endpoint's own come back the same
    /// way, and have their queries answered.
    pub fn take_outgoing(&self) -> impl Iterator<Item = Outgoing> {
        let waiting =
            (0..self.sequencer.batches_waiting()).map_while(|_| self.sequencer.next_to_apply());
        waiting.filter_map(|batch| {
            if !batch.plan.is_remote {
                return Some(Outgoing(batch));
            }
            for query in &batch.plan.queries {
                query.answer(&mut Writer::new(&mut Vec::new(), Protocol::Resp2));
            }
            None
        })
    }

    /// Publishes one batch from the start of `frames`, which came from a bridged Redis. Returns its
    /// length: 0 if the first frame is incomplete. The endpoint must have credit.
    pub fn publish(&mut self, frames: &mut [u8], now: Duration) -> Result<usize, NotAMessage> {
        self.take(frames, now, true, |_, _| Err(NotAMessage))
    }

    /// Like [`publish`](Self::publish), for another node's own frames. What does not begin like
    /// one goes to `take_record`, which returns the record's length, or 0 to end the batch.
    pub fn take_row(
        &mut self,
        row: &mut [u8],
        now: Duration,
        take_record: impl FnMut(&[u8], &mut BatchBuilder) -> Result<usize, NotAMessage>,
    ) -> Result<usize, NotAMessage> {
        self.take(row, now, false, take_record)
    }

    fn take(
        &mut self,
        row: &mut [u8],
        now: Duration,
        is_bridged: bool,
        mut take_record: impl FnMut(&[u8], &mut BatchBuilder) -> Result<usize, NotAMessage>,
    ) -> Result<usize, NotAMessage> {
        let (mut length, mut work) = (0, 0);
        while length < row.len() && work < BATCH_BYTES && self.batch.size() < BATCH_RUNS {
            let (taken, cost) = match row[length] {
                b'*' => (self.take_run(row, length), 1),
                _ => (take_record(&row[length..], &mut self.batch), RECORD_COST),
            };
            match taken {
                Ok(bytes @ 1..) => (length, work) = (length + bytes, work + cost * bytes),
                Err(error) if length == 0 => return Err(error),
                _ => break,
            }
        }
        if length > 0 {
            self.submit(
                row[..length].to_vec(),
                now,
                Clearance::Publishes,
                is_bridged,
            );
        }
        Ok(length)
    }

    /// Returns the length of the run at `start`, or 0 if its first frame is incomplete.
    #[inline]
    fn take_run(&mut self, row: &mut [u8], start: usize) -> Result<usize, NotAMessage> {
        let parsed = resp::parse(row, start, SizeLimits::NONE, &mut self.words);
        match (parsed, kind_of(&row[start..]), &*self.words) {
            (Ok(Parsed::Array { .. }), Some(kind), &[_, channel, payload]) => {
                let mut run = PublishRun::new(REMOTE, kind, start, [channel, payload]);
                while run.frames.end < BATCH_BYTES && run.extend(row) {}
                self.batch.publish(row, run);
                Ok(run.frames.len())
            }
            (Ok(Parsed::Incomplete), ..) => Ok(0),
            _ => Err(NotAMessage),
        }
    }

    /// Removes remote groups, each from one name. The endpoint must have credit.
    pub fn forget(&mut self, groups: &[NamedTarget], now: Duration) {
        for (target, name) in groups {
            self.batch.set_remote(*target, name, 0);
        }
        self.submit(Vec::new(), now, Clearance::Publishes, false);
    }

    /// The endpoint must have credit.
    pub fn query(&mut self, query: Box<dyn CoreQuery>, now: Duration) {
        self.batch.query(query, None);
        self.submit(Vec::new(), now, Clearance::Queries, false);
    }

    fn submit(&mut self, input: Vec<u8>, now: Duration, clearance: Clearance, is_bridged: bool) {
        let mut plan = self.batch.take(now);
        (plan.endpoint, plan.is_bridged) = (self.link, is_bridged);
        self.shares.add_to_plan(&mut plan, self.batch.hasher());
        self.sequencer
            .submit(Block::new(input, None), plan, clearance);
    }
}

impl Outgoing {
    pub fn ticket(&self) -> Ticket {
        self.0.ticket
    }

    /// Keeping this slows the batch's core's publishers, and nobody else.
    pub fn credit(&self) -> Arc<CreditPermit> {
        Arc::clone(&self.0.credit)
    }

    /// Whether its messages came from a bridged Redis.
    pub fn is_bridged(&self) -> bool {
        self.0.plan.is_bridged
    }

    /// This node's number of subscribers after each subscription change.
    pub fn changes(&self) -> impl Iterator<Item = (Kind, &[u8], u64)> {
        self.0.changes()
    }

    /// See [`shares::for_each_node`].
    pub fn for_each_share(&self, visit: impl FnMut(CoreId, &[u8], Vec<MessageRange>)) {
        shares::for_each_node(&self.0, visit);
    }

    pub fn publishes(&self) -> u64 {
        let runs = self.0.plan.steps.iter().filter_map(Step::as_run);
        runs.map(|run| run.traffic.messages).sum()
    }

    /// Runs of whole RESP2 `message` and `smessage` frames.
    pub fn runs(&self) -> impl Iterator<Item = &[u8]> {
        let batch = &*self.0;
        let runs = batch.plan.steps.iter().filter_map(Step::as_run);
        runs.map(|run| run.frames.of(&batch.input))
    }
}
