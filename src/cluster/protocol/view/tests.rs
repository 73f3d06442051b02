//! One node's view of several peers, through random changes, snapshots, gaps, outages and deaths.

use fastrand::Rng;

use super::*;
use crate::cluster::protocol::record::{self, CountWriter};
use crate::cluster::protocol::{
    Backlog, Origins, Recorder, Segment, StoredAt, StreamCursor, add_to_slice,
};
use crate::ids::Kind;
use crate::routing::{NameHasher, Routes, ScanCursor, Subscribers};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// So small that the recording often lapses.
const BUFFER_BYTES: usize = 400;
const SLICE_BYTES: usize = 40;

/// Subscribers by kind and name.
type Table = BTreeMap<(u8, Vec<u8>), u64>;

#[derive(Default)]
struct Peer {
    routes: Routes,
    table: Table,
    recorder: Recorder,
    backlog: Backlog,
    snapshot: Option<ScanCursor>,
    /// What the row says, at each offset at which that changes.
    history: Vec<(usize, Table)>,
    /// How far we have read the row.
    read_offset: usize,
    is_dead: bool,
    is_frozen: bool,
    /// Whether we could have heard its latest heartbeat, had we been connected.
    is_beating: bool,
}

struct World {
    rng: Rng,
    hasher: NameHasher,
    now: Duration,
    peers: BTreeMap<NodeId, Peer>,
    /// Each segment, and where it ends in its row.
    stream: Vec<(Segment, usize)>,
    is_connected: bool,
    view: View,
    routes: Routes,
    origins: Origins,
    cursor: StreamCursor,
    sweep: Option<(Sweep, ScanCursor)>,
}

impl Peer {
    fn change(&mut self, rng: &mut Rng, hasher: &NameHasher) {
        let (kind, name) = (Kind::ALL[rng.usize(..3)], vec![rng.u8(b'a'..b'g')]);
        let (core, group) = (CoreId(0), GroupId(0));
        let (target, hash) = (Target { core, kind, group }, hasher.hash(&name));
        let key = (kind as u8, name.clone());
        let subscribers = match self.table.contains_key(&key) && rng.u8(..3) > 0 {
            true => self.routes.leave(hash, &name, target),
            false => self.routes.join(hash, &name, target),
        };
        self.table.insert(key, subscribers);
        self.table.retain(|_, subscribers| *subscribers > 0);
        let changes = [(kind, &*name, subscribers)].into_iter();
        (self.recorder).record(changes, &mut self.backlog, BUFFER_BYTES);
        self.note_table();
    }

    fn note_table(&mut self) {
        if !self.recorder.has_lapsed() {
            let end = self.backlog.uncut().end;
            self.history.push((end, self.table.clone()));
        }
    }

    fn step_snapshot(&mut self) {
        let (recorder, backlog) = (&mut self.recorder, &mut self.backlog);
        match self.snapshot {
            None if recorder.is_snapshot_due(backlog) => {
                recorder.begin_snapshot(backlog);
                self.snapshot = Some(ScanCursor::start(true));
                self.note_table();
            }
            Some(at) if recorder.has_room_for_slice(backlog, BUFFER_BYTES) => {
                let mut slice = CountWriter::for_slice();
                let add = |kind, name: &_, groups: &_| add_to_slice(&mut slice, kind, name, groups);
                let next = self.routes.scan(at, SLICE_BYTES, add);
                recorder.add_slice(&slice.finish(), backlog);
                self.snapshot = next.filter(|_| !recorder.has_lapsed());
                if self.snapshot.is_none() {
                    recorder.end_snapshot(backlog);
                }
            }
            _ => {}
        }
    }

    fn table_as_read(&self) -> Table {
        let mut history = self.history.iter();
        let latest = history.rfind(|(end, _)| *end <= self.read_offset);
        latest.map(|(_, table)| table.clone()).unwrap_or_default()
    }
}

impl World {
    fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            hasher: NameHasher::with_seed(seed),
            now: Duration::ZERO,
            peers: BTreeMap::new(),
            stream: Vec::new(),
            is_connected: true,
            view: View::new(NodeId([0; 20])),
            routes: Routes::default(),
            origins: Origins::default(),
            cursor: StreamCursor::after(StoredAt(0, 0)),
            sweep: None,
        }
    }

    fn add_peer(&mut self) {
        let mut peer = Peer::default();
        peer.recorder.begin_row(&mut peer.backlog);
        let id = NodeId(std::array::from_fn(|_| self.rng.u8(..)));
        self.peers.insert(id, peer);
    }

    fn running(&self) -> Vec<NodeId> {
        let peers = self.peers.iter();
        let running = peers.filter(|(_, peer)| !peer.is_dead && !peer.is_frozen);
        running.map(|(&id, _)| id).collect()
    }

    fn step(&mut self, is_calm: bool) {
        let running = self.running();
        let id = self.rng.choice(&running).copied();
        let peer = id.and_then(|id| self.peers.get_mut(&id));
        match (self.rng.usize(..if is_calm { 700 } else { 1000 }), peer) {
            (0..40, _) => self.beat(),
            (40..260, _) => self.read(),
            (260..400, _) => self.step_sweep(),
            (400..550, Some(peer)) => peer.step_snapshot(),
            (550..700, Some(peer)) if peer.backlog.has_segment() => {
                let segment = peer.backlog.cut(id.unwrap(), self.rng.usize(1..80));
                self.stream.push((segment, peer.backlog.uncut().start));
                peer.backlog.on_stored(self.stream.len() as u64);
            }
            (700..960, Some(peer)) => peer.change(&mut self.rng, &self.hasher),
            (960..962, Some(peer)) => {
                (0..9).for_each(|_| peer.change(&mut self.rng, &self.hasher));
            }
            (962, Some(peer)) => (peer.is_frozen, peer.is_beating) = (true, false),
            (963, Some(peer)) => {
                (peer.is_dead, peer.is_beating) = (true, false);
                if self.rng.bool() && self.is_connected {
                    self.view.remove(id.unwrap());
                }
            }
            (964..967, _) if running.len() < 3 => self.add_peer(),
            (967, _) => self.is_connected = false,
            (968..972, _) => self.heal(),
            (972, _) => {
                self.view.on_gap();
                self.origins = Origins::default();
                self.cursor = StreamCursor::after(StoredAt(self.stream.len() as u64, 0));
            }
            _ => {}
        }
    }

    fn heal(&mut self) {
        self.is_connected = true;
        self.peers.values_mut().for_each(|it| it.is_frozen = false);
    }

    fn beat(&mut self) {
        self.now += HEARTBEAT_INTERVAL;
        let (running, wanted) = (self.running(), self.view.wanted_snapshots());
        let mut all = View::new(self.view.own);
        for &id in &running {
            all.meet(id, Counts::Unborn, self.now);
        }
        for id in running {
            let peer = self.peers.get_mut(&id).unwrap();
            // A node that starts during an outage too short to notice is like one that lags.
            peer.is_beating |= self.is_connected || !is_whole(&self.view, self.now);
            if self.is_connected {
                let heartbeat = Heartbeat {
                    latest_segment: peer.backlog.latest_receipt(),
                    membership: Some(all.digest()),
                    ..Heartbeat::first_of(id)
                };
                self.view.on_heartbeat(&heartbeat, self.now);
                if wanted.contains(&id) {
                    peer.recorder.request_snapshot();
                }
            }
        }
        if self.is_connected {
            self.view.on_contact(self.cursor.position(), self.now);
        }
    }

    fn read(&mut self) {
        let position = self.cursor.position();
        let next = self.stream.get(position as usize);
        let Some((segment, end)) = next.filter(|_| self.is_connected).cloned() else {
            return;
        };
        self.cursor.reach(StoredAt(position + 1, 0)).unwrap();
        let (origin, now) = (segment.origin, self.now);
        if let Some(row) = self.origins.accept(segment, &self.cursor, now).unwrap() {
            let mut rest = &*row;
            while let Some((record, length)) = record::parse(rest).unwrap() {
                self.view.on_record(origin, record, now, |to, name, count| {
                    (self.routes).set_remote(self.hasher.hash(name), name, to, count);
                });
                rest = &rest[length..];
            }
            self.peers.get_mut(&origin).unwrap().read_offset = end - rest.len();
            self.origins.put_back(origin, rest.into());
        }
        self.view.on_contact(position + 1, now);
    }

    fn step_sweep(&mut self) {
        let begin = || (self.view.begin_sweep(), ScanCursor::start(true));
        let Some((sweep, at)) = (self.sweep.take()).or(self.view.needs_sweep().then(begin)) else {
            return;
        };
        let mut stale = Vec::new();
        let add = |_, name: &_, groups: &_| sweep.add_stale(&mut stale, name, groups);
        let next = self.routes.scan(at, 4 * SLICE_BYTES, add);
        // Records can come between a slice and the removal of its groups.
        self.read();
        for (target, name) in stale {
            (self.routes).set_remote(self.hasher.hash(&name), &name, target, 0);
        }
        match next {
            Some(at) => self.sweep = Some((sweep, at)),
            None => self.view.end_sweep(&sweep),
        }
    }

    fn remote_table(&self) -> Table {
        let (mut table, mut cursor) = (Table::new(), Some(ScanCursor::start(true)));
        while let Some(at) = cursor {
            cursor = self.routes.scan(at, usize::MAX, |kind, name, groups| {
                let subscribers = Subscribers::of(groups, |_| panic!("a remote group is visited"));
                table.insert((kind as u8, name.into()), subscribers.remote);
            });
        }
        table
    }
}

fn is_whole(view: &View, now: Duration) -> bool {
    view.whole_until().is_some_and(|until| now < until)
}

fn sum(tables: impl Iterator<Item = Table>) -> Table {
    let mut sum = Table::new();
    for (key, subscribers) in tables.flatten() {
        *sum.entry(key).or_default() += subscribers;
    }
    sum
}

#[test]
fn a_view_is_never_whole_while_it_is_short_and_becomes_whole_in_the_end() {
    let mut whole_steps = 0;
    for seed in 0..100 {
        let mut world = World::new(seed);
        (0..3).for_each(|_| world.add_peer());
        for step in 0..4000 {
            let is_calm = step >= 2500;
            if is_calm {
                world.heal();
            }
            world.step(is_calm);
            if is_whole(&world.view, world.now) && step % 4 == 0 {
                whole_steps += usize::from(!is_calm);
                let known = world.view.nodes();
                let is_left_out = |(id, peer): (_, &Peer)| peer.is_beating && !known.contains(id);
                assert!(!world.peers.iter().any(is_left_out), "seed {seed}");
                let expected = sum(known.iter().map(|id| world.peers[id].table_as_read()));
                assert_eq!(world.remote_table(), expected, "seed {seed}");
            }
        }
        assert!(is_whole(&world.view, world.now), "seed {seed}");
        let live = world.running().into_iter();
        let expected = sum(live.map(|id| world.peers[&id].table.clone()));
        assert_eq!(world.remote_table(), expected, "seed {seed}");
    }
    assert!(whole_steps > 5000, "{whole_steps}");
}

#[test]
fn after_an_outage_a_view_is_whole_only_once_it_has_caught_up() {
    let (mut view, id) = (View::new(NodeId([0; 20])), NodeId([1; 20]));
    let at = |beats| HEARTBEAT_INTERVAL * beats;
    for record in [Record::Begin, Record::End] {
        view.on_record(id, record, at(0), |_, _, _| ());
    }
    let membership = Some(view.digest());
    let mut beat = |beats, stored_at, has_caught_up, position| {
        let latest_segment = Receipt {
            number: stored_at,
            position: stored_at,
        };
        let heartbeat = Heartbeat {
            latest_segment,
            membership,
            has_caught_up,
            ..Heartbeat::first_of(id)
        };
        view.on_heartbeat(&heartbeat, at(beats));
        view.on_contact(position, at(beats));
        is_whole(&view, at(beats))
    };
    assert!(beat(0, 1, true, 1));
    // A heartbeat from before the outage, one of a peer that has more to send, and its last.
    assert!(!beat(100, 1, true, 1));
    assert!(!beat(101, 1, false, 1));
    assert!(!beat(102, 9, true, 8));
    assert!(beat(103, 20, true, 9));
}

/// A view that is whole at time zero, and its one peer.
fn view_of_one_peer() -> (View, Heartbeat) {
    let mut view = View::new(NodeId([0; 20]));
    let heartbeat = Heartbeat::first_of(NodeId([1; 20]));
    view.on_whole_stream();
    view.on_contact(0, Duration::ZERO);
    view.on_heartbeat(&heartbeat, Duration::ZERO);
    (view, heartbeat)
}

#[test]
fn a_view_is_not_whole_while_a_heartbeat_is_overdue() {
    let (mut view, heartbeat) = view_of_one_peer();
    let wholeness = Vec::from_iter((1..=8).map(|beats| {
        let now = HEARTBEAT_INTERVAL * beats;
        view.on_contact(0, now);
        u8::from(is_whole(&view, now))
    }));
    assert_eq!(wholeness, [1, 0, 0, 0, 0, 0, 1, 1]);
    assert!(!view.contains(heartbeat.member.id));
}

#[test]
fn short_outages_in_a_row_do_not_add_up_to_a_death() {
    let (mut view, heartbeat) = view_of_one_peer();
    for outages in 1..=4 {
        let now = 3 * HEARTBEAT_INTERVAL * outages;
        view.on_contact(0, now);
        assert!(view.contains(heartbeat.member.id) && !is_whole(&view, now));
    }
}

#[test]
fn only_a_heartbeat_brings_back_a_node_that_has_gone() {
    let ((mut view, heartbeat), now) = (view_of_one_peer(), Duration::ZERO);
    let id = heartbeat.member.id;
    view.remove(id);
    view.on_record(id, Record::Begin, now, |_, _, _| ());
    assert!(is_whole(&view, now) && !view.contains(id));
    view.on_heartbeat(&heartbeat, now);
    assert!(view.contains(id));
}

#[test]
fn a_node_has_caught_up_once_what_waited_in_its_outage_is_stored() {
    let (mut recorder, mut backlog) = (Recorder::default(), Backlog::default());
    let mut caught_up = Vec::new();
    for (is_up, stored_bytes) in [(false, 0), (true, 19), (true, 1), (false, 0)] {
        backlog.append(&[0; 10]);
        backlog.cut(NodeId([1; 20]), stored_bytes);
        backlog.on_stored(1);
        caught_up.push(recorder.has_caught_up(is_up, &backlog));
    }
    assert_eq!(caught_up, [false, false, true, false]);
}

#[test]
fn a_lapse_bounds_what_is_recorded_while_nothing_is_sent() {
    let (mut peer, mut rng) = (Peer::default(), Rng::with_seed(1));
    let hasher = NameHasher::with_seed(1);
    (0..1000).for_each(|_| peer.change(&mut rng, &hasher));
    assert!(peer.backlog.bytes() < BUFFER_BYTES / 4);
    assert!(!peer.recorder.is_snapshot_due(&peer.backlog));
    peer.backlog.cut(NodeId([1; 20]), BUFFER_BYTES);
    assert!(peer.recorder.is_snapshot_due(&peer.backlog));
}
