//! What this node knows of the others' subscriptions, and whether that is *whole*.
//!
//! The counts themselves are in the shards, as remote groups. This module says which group a
//! record is for, and which groups are stale.
//!
//! A node's silence means death only while we could have heard it. So it counts only during
//! *contact*: a stretch of time in which the stream has kept answering.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::peers::SILENCE_TIMEOUT;
use super::record::Record;
use super::{Heartbeat, NodeId, Receipt};
use crate::cluster::endpoint::NamedTarget;
use crate::ids::{CoreId, GroupId};
use crate::routing::Target;

/// Contact ends when the stream has not answered for this long.
const CONTACT_TIMEOUT: Duration = Duration::from_secs(2);
/// After an outage, heartbeats that have waited on their way come first. This outlasts them.
const SETTLING_TIME: Duration = Duration::from_millis(500);
/// A node that has missed a heartbeat may be dead. The view is not whole until we know.
const OVERDUE_TIME: Duration = Duration::from_secs(1);
const REMEMBERED_DEPARTURES: usize = 256;

pub struct View {
    own: NodeId,
    nodes: BTreeMap<NodeId, Node>,
    /// The latest nodes to be removed, whose records may still be on their way.
    departed: VecDeque<NodeId>,
    /// The latest generation that has been given out.
    generation: u32,
    /// For each node's index, the generation below which groups are stale.
    floors: Vec<u32>,
    /// How often groups have become stale, and how many of those times have been swept.
    sweeps_wanted: u64,
    sweeps_done: u64,
    contact: Option<Contact>,
    /// Whether we have ever known who else is alive.
    has_met_all: bool,
    has_read_all: bool,
}

struct Contact {
    began_at: Duration,
    settles_at: Duration,
    latest_at: Duration,
    /// When the stream last answered after a pause in which heartbeats may have been lost.
    steady_since: Duration,
    /// How far the stream has been read.
    position: u64,
    knows_members: bool,
}

impl Contact {
    fn has_settled(&self) -> bool {
        self.latest_at >= self.settles_at
    }

    /// Whether every live node must have been heard by now.
    fn has_waited(&self) -> bool {
        self.latest_at - self.began_at > SILENCE_TIMEOUT
    }
}

struct Node {
    /// What stands for the node in an audience.
    core: CoreId,
    generation: u32,
    has_groups: bool,
    /// Whether it had groups when its latest snapshot began.
    has_older_groups: bool,
    counts: Counts,
    heard_at: Duration,
    /// Where its row ended when this contact had settled. Until we have read that far,
    /// we lack what it did during our outage.
    due_position: Option<u64>,
    latest_segment: Receipt,
    membership: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Counts {
    /// Its row was empty when we met it, and will begin with a snapshot.
    Unborn,
    Missing,
    Loading,
    Whole,
}

/// Tells the remote groups that must go.
pub struct Sweep {
    floors: Vec<u32>,
    number: u64,
}

impl Sweep {
    /// Adds those of a name's groups that are stale to a list.
    pub fn add_stale(&self, list: &mut Vec<NamedTarget>, name: &[u8], groups: &[(Target, u32)]) {
        for &(target, _) in groups {
            let floor = target.core.node_index().and_then(|it| self.floors.get(it));
            if floor.is_some_and(|&floor| target.group.0 < floor) {
                list.push((target, name.into()));
            }
        }
    }
}

impl View {
    pub fn new(own: NodeId) -> Self {
        Self {
            own,
            nodes: BTreeMap::new(),
            departed: VecDeque::new(),
            generation: 0,
            floors: Vec::new(),
            sweeps_wanted: 0,
            sweeps_done: 0,
            contact: None,
            has_met_all: false,
            has_read_all: false,
        }
    }

    /// Until when the view is whole if nothing more happens, or `None` if it is not.
    pub fn whole_until(&self) -> Option<Duration> {
        let contact = self.contact.as_ref()?;
        let is_current = |node: &Node| {
            matches!(node.counts, Counts::Unborn | Counts::Whole)
                && node.due_position.is_some_and(|due| due <= contact.position)
        };
        let is_whole =
            contact.knows_members && !self.needs_sweep() && self.nodes.values().all(is_current);
        let overdue_at = self.nodes.values().map(|node| node.heard_at + OVERDUE_TIME);
        is_whole.then(|| overdue_at.fold(contact.latest_at + CONTACT_TIMEOUT, Duration::min))
    }

    /// We have read the stream from its start. Every node stores a segment as it starts, so we
    /// need not wait for earlier ones. That holds only once: a later stream may be a new one.
    pub fn on_whole_stream(&mut self) {
        self.has_read_all = !self.has_met_all;
    }

    /// The stream has answered, and all of it up to `position` has been given to this view.
    pub fn on_contact(&mut self, position: u64, now: Duration) {
        self.check_contact(now);
        let contact = self.contact.get_or_insert(Contact {
            began_at: now,
            settles_at: now + SETTLING_TIME * self.has_met_all.into(),
            latest_at: now,
            steady_since: now,
            position,
            knows_members: false,
        });
        if now - contact.latest_at >= OVERDUE_TIME {
            contact.steady_since = now;
        }
        (contact.latest_at, contact.position) = (now, position);
        let mut dead = Vec::new();
        for (&id, node) in &mut self.nodes {
            let stored_at = node.latest_segment.position;
            if node.counts == Counts::Unborn && (1..=position).contains(&stored_at) {
                node.counts = Counts::Missing;
            }
            if now - node.heard_at.max(contact.steady_since) > SILENCE_TIMEOUT {
                dead.push(id);
            }
        }
        dead.into_iter().for_each(|id| self.remove(id));
        self.review_members();
    }

    pub fn on_heartbeat(&mut self, heartbeat: &Heartbeat, now: Duration) {
        self.check_contact(now);
        let has_settled = self.contact.as_ref().is_some_and(Contact::has_settled);
        let has_waited = self.contact.as_ref().is_some_and(Contact::has_waited);
        let counts = match heartbeat.latest_segment.number {
            0 => Counts::Unborn,
            _ => Counts::Missing,
        };
        let Some(node) = self.meet(heartbeat.member.id, counts, now) else {
            return;
        };
        (node.heard_at, node.membership) = (now, heartbeat.membership);
        node.latest_segment = heartbeat.latest_segment;
        if node.due_position.is_none() || !has_settled {
            // After an outage that we have shared, it has more to send. But it may never come up.
            let has_sent_all = heartbeat.has_caught_up || counts == Counts::Unborn || has_waited;
            node.due_position = has_sent_all.then_some(heartbeat.latest_segment.position);
        }
        self.review_members();
    }

    /// Has `set` give remote groups the sizes in a record.
    pub fn on_record(
        &mut self,
        origin: NodeId,
        record: Record,
        now: Duration,
        mut set: impl FnMut(Target, &[u8], u32),
    ) {
        // A row's first segment can overtake its node's first heartbeat. Other records of an
        // unknown node are late ones, or else its heartbeat will make us ask for a snapshot.
        if record == Record::Begin && !self.departed.contains(&origin) {
            self.meet(origin, Counts::Missing, now);
        }
        let Some(node) = self.nodes.get_mut(&origin) else {
            return;
        };
        match (record, node.counts) {
            (Record::Begin | Record::Slice(_) | Record::End, Counts::Whole) => {}
            (Record::Begin, _) => {
                self.generation += 1;
                node.counts = Counts::Loading;
                (node.generation, node.has_older_groups) = (self.generation, node.has_groups);
            }
            (Record::End, Counts::Loading) => {
                node.counts = Counts::Whole;
                let (core, floor) = (node.core, node.generation);
                if node.has_older_groups {
                    self.retire_groups(core, floor);
                }
            }
            (Record::Lapse, _) | (_, Counts::Unborn) => node.counts = Counts::Missing,
            (Record::Changes(counts) | Record::Slice(counts), _) => {
                node.has_groups = true;
                let (core, group) = (node.core, GroupId(node.generation));
                for (kind, name, subscribers) in counts {
                    set(Target { core, kind, group }, name, subscribers as u32);
                }
            }
            (Record::End | Record::Bridged(_) | Record::Shares(..) | Record::Unknown, _) => {}
        }
    }

    /// Records have been missed. The groups stay until snapshots have replaced them, since a stale
    /// count serves PUBLISH better than none.
    pub fn on_gap(&mut self) {
        self.end_contact();
        for node in self.nodes.values_mut() {
            node.counts = Counts::Missing;
        }
    }

    pub fn remove(&mut self, id: NodeId) {
        self.departed.truncate(REMEMBERED_DEPARTURES - 1);
        self.departed.push_front(id);
        if let Some(node) = self.nodes.remove(&id)
            && node.has_groups
        {
            self.retire_groups(node.core, self.generation + 1);
        }
    }

    pub fn end_contact(&mut self) {
        self.contact = None;
        for node in self.nodes.values_mut() {
            (node.due_position, node.membership) = (None, None);
        }
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.nodes.keys().copied().collect()
    }

    /// The node for which a remote group's `core` stands, unless it is gone.
    pub fn node_at(&self, core: CoreId) -> Option<NodeId> {
        let mut nodes = self.nodes.iter();
        nodes.find_map(|(&id, node)| (node.core == core).then_some(id))
    }

    pub fn contains(&self, id: NodeId) -> bool {
        self.nodes.contains_key(&id)
    }

    /// None until contact has settled. We could not read one before, and after a change of stream
    /// a peer that has yet to notice would send a segment that seems to follow a lost one.
    pub fn wanted_snapshots(&self) -> Vec<NodeId> {
        let has_settled = self.contact.as_ref().is_some_and(Contact::has_settled);
        let nodes = self.nodes.iter().filter(|_| has_settled);
        let missing = nodes.filter(|(_, node)| node.counts == Counts::Missing);
        missing.map(|(&id, _)| id).collect()
    }

    /// A digest of all live nodes, for our heartbeat.
    pub fn membership(&self) -> Option<u64> {
        self.has_met_all.then(|| self.digest())
    }

    pub fn needs_sweep(&self) -> bool {
        self.sweeps_done < self.sweeps_wanted
    }

    pub fn begin_sweep(&self) -> Sweep {
        let (floors, number) = (self.floors.clone(), self.sweeps_wanted);
        Sweep { floors, number }
    }

    pub fn end_sweep(&mut self, sweep: &Sweep) {
        self.sweeps_done = sweep.number;
    }

    fn check_contact(&mut self, now: Duration) {
        let contact = self.contact.as_ref();
        if contact.is_some_and(|it| now - it.latest_at > CONTACT_TIMEOUT) {
            self.end_contact();
        }
    }

    /// A peer that knows the same nodes as we do spares us the wait for any that are yet unheard.
    fn review_members(&mut self) {
        let is_open = |it: &Contact| it.has_settled() && !it.knows_members;
        if let Some(mut contact) = self.contact.take_if(|it| is_open(it)) {
            let digest = Some(self.digest());
            contact.knows_members = std::mem::take(&mut self.has_read_all)
                || contact.has_waited()
                || self.nodes.values().any(|node| node.membership == digest);
            self.has_met_all |= contact.knows_members;
            self.contact = Some(contact);
        }
    }

    /// Ids are random, so a part of each is enough.
    fn digest(&self) -> u64 {
        let part = |id: &NodeId| u64::from_le_bytes(std::array::from_fn(|index| id.0[index]));
        let ids = self.nodes.keys().chain([&self.own]);
        ids.map(part).fold(0, u64::wrapping_add)
    }

    /// Gives `None` only if tens of thousands of nodes are known.
    fn meet(&mut self, id: NodeId, counts: Counts, now: Duration) -> Option<&mut Node> {
        if !self.nodes.contains_key(&id) {
            let mut cores = (0..).map_while(CoreId::of_node);
            let used = self.nodes.values().map(|node| node.core);
            let used: rustc_hash::FxHashSet<_> = used.collect();
            self.generation += 1;
            let node = Node {
                core: cores.find(|core| !used.contains(core))?,
                generation: self.generation,
                has_groups: false,
                has_older_groups: false,
                counts,
                heard_at: now,
                due_position: None,
                latest_segment: Receipt::default(),
                membership: None,
            };
            self.nodes.insert(id, node);
        }
        self.nodes.get_mut(&id)
    }

    fn retire_groups(&mut self, node: CoreId, floor: u32) {
        let index = node.node_index().expect("it stands for a node");
        self.floors.resize(self.floors.len().max(index + 1), 0);
        self.floors[index] = floor;
        self.sweeps_wanted += 1;
    }
}
