//! Random clients against the rig, then the same commands through the model.
//!
//! The contract asks for some single order. The one tried here is that in which
//! the cores read each request's last byte, which lies between its start and its answer.

use corecast::config::Config;
use fastrand::Rng;

use crate::model::Model;
use crate::real_time::{self, Interval};
use crate::rig::{Client, Rig};
use crate::seeds::{for_each_seed, pick};
use crate::wire::Peer;
use crate::workload::{Script, Workload};

#[test]
fn every_connection_receives_what_one_thread_would_send() {
    run(500, false);
}

#[test]
fn so_does_a_crowd_that_shares_its_messages() {
    run(60, true);
}

fn run(seeds: u64, is_crowded: bool) {
    for_each_seed(seeds, |rng| {
        let mut rig = Rig::new(rng, Config::default());
        let scripts = play(&mut rig, rng, is_crowded);
        // Before the closes too, because they could shake loose something that was stuck.
        rig.settle();
        check(&rig, &scripts);
        rig.shut_down();
        check(&rig, &scripts);
    });
}

/// A client that is still sending its script.
struct Sender {
    client: Client,
    sent_bytes: usize,
    /// Short of the script's end if the client gives up, perhaps inside a request.
    stop_bytes: usize,
    requests_per_write: usize,
    ending: Peer,
}

impl Sender {
    fn new(client: Client, script: &Script, rng: &mut Rng) -> Self {
        let all_bytes = script.bytes.len();
        let some_bytes = rng.usize(1..=all_bytes);
        let endings = [Peer::HalfClosed, Peer::Vanished, Peer::Reset];
        let (ending, stop_bytes) = match rng.bool() {
            true => (Peer::Open, all_bytes),
            false => (pick(rng, &endings), pick(rng, &[all_bytes, some_bytes])),
        };
        Self {
            client,
            sent_bytes: 0,
            stop_bytes,
            requests_per_write: pick(rng, &[1, 3, 10, 100]),
            ending,
        }
    }

    /// Sends some more, and returns whether the client has anything left to do.
    fn act(&mut self, rig: &Rig, script: &Script, rng: &mut Rng) -> bool {
        let (mut wire, start) = (rig.wire(self.client), self.sent_bytes);
        if start == self.stop_bytes {
            if self.ending != Peer::Open {
                wire.close(self.ending);
            }
            return false;
        }
        let ends = script.requests.iter().map(|(_, place)| place.end);
        let ends = ends.filter(|&end| end > start);
        let boundary = ends.take(rng.usize(1..=self.requests_per_write)).last();
        let boundary = boundary.expect("some request is unsent");
        let end = match rng.u8(..8) {
            0 => start + rng.usize(1..8),
            1 => boundary.saturating_sub(rng.usize(1..4)),
            2 | 3 => rng.usize(start..boundary),
            _ => boundary,
        };
        self.sent_bytes = end.clamp(start + 1, self.stop_bytes);
        wire.send(&script.bytes[start..self.sent_bytes]);
        true
    }
}

/// Returns the clients' scripts. Late clients take over the slots of those that have left.
fn play(rig: &mut Rig, rng: &mut Rng, is_crowded: bool) -> Vec<Script> {
    let workload = Workload::new(rng, is_crowded);
    let clients = if workload.is_crowded {
        60..=120
    } else {
        2..=14
    };
    let (clients, at_once) = (rng.usize(clients), rng.usize(2..=8));
    let steps_per_write = pick(rng, &[2, 10, 40, 150]);
    let windows: &[usize] = match workload.has_large_payloads() {
        true => &[3000, 70_000, 1 << 30],
        false => &[17, 300, 1 << 30],
    };
    let (mut scripts, mut senders) = (Vec::new(), Vec::new());
    while scripts.len() < clients || !senders.is_empty() {
        if scripts.len() < clients && senders.len() < at_once {
            let client = rig.connect(pick(rng, windows));
            scripts.push(workload.script(rng, client));
            senders.push(Sender::new(client, &scripts[client], rng));
        }
        let turn = rng.usize(..senders.len());
        let sender = &mut senders[turn];
        if !sender.act(rig, &scripts[sender.client], rng) {
            senders.swap_remove(turn);
        }
        (0..rng.usize(..steps_per_write)).for_each(|_| rig.step());
    }
    scripts
}

fn check(rig: &Rig, scripts: &[Script]) {
    let (model, intervals) = replay(rig, scripts);
    for (client, expected) in model.connections.iter().enumerate() {
        let wire = rig.wire(client);
        let verdict = real_time::check(&wire.output, &intervals)
            .and_then(|()| expected.output.check(&wire.output, wire.is_cut()));
        if let Err(difference) = verdict {
            panic!("client {client} {difference}");
        }
        let should_be_closed = expected.closed || wire.peer != Peer::Open;
        assert_eq!(
            wire.closed_by_broker, should_be_closed,
            "whether client {client} is closed"
        );
    }
}

fn replay(rig: &Rig, scripts: &[Script]) -> (Model, Vec<Vec<Interval>>) {
    let mut history = Vec::new();
    for (client, script) in scripts.iter().enumerate() {
        let wire = rig.wire(client);
        for (request, (_, place)) in script.requests.iter().enumerate() {
            let read_at = wire.read.time_of(place.end - 1);
            history.extend(read_at.map(|time| (time, client, Some(request))));
        }
        history.extend(wire.end_read_at.map(|time| (time, client, None)));
    }
    history.sort_unstable();

    let mut model = Model::new(scripts.len());
    let blank = |script: &Script| vec![Interval::default(); script.requests.len()];
    let mut intervals: Vec<_> = scripts.iter().map(blank).collect();
    let mut first_unanswered = vec![0; scripts.len()];
    for (_, client, request) in history {
        let Some(request) = request else {
            model.disconnect(client);
            continue;
        };
        let (command, place) = &scripts[client].requests[request];
        model.handle(client, command);
        let (wire, connection) = (rig.wire(client), &model.connections[client]);
        intervals[client][request].begun = wire.sent.time_of(place.start);
        // A queued command is answered by its EXEC.
        if !connection.is_queuing() {
            let last_byte = connection.output.total_bytes().checked_sub(1);
            let answered = last_byte.and_then(|offset| wire.written.time_of(offset));
            for interval in &mut intervals[client][first_unanswered[client]..=request] {
                interval.answered = answered;
            }
            first_unanswered[client] = request + 1;
        }
    }
    (model, intervals)
}
