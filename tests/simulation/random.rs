//! Random clients against the rig, then the same commands through the model.
//!
//! The contract asks for some single order. The one tried here is that in which the cores say that
//! they have run the requests. It must explain every byte, and agree with what the clients know of
//! real time and of the order of arrival.

use corecast::config::Config;
use corecast::ids::Ticket;
use fastrand::Rng;

use crate::arrival::{self, Execution};
use crate::holding::linked;
use crate::model::Model;
use crate::option_model::Received;
use crate::real_time::{self, Interval};
use crate::rig::{Client, Rig};
use crate::seeds::{for_each_seed, pick};
use crate::wire::Peer;
use crate::workload::{OPTION_PATTERNS, Script, Workload};

#[test]
fn every_connection_receives_what_one_thread_would_send() {
    run(500, Scenario::Plain);
}

#[test]
fn so_does_one_that_is_moved_between_cores() {
    run(300, Scenario::Moving);
}

#[test]
fn so_does_one_whose_replies_wait_for_nats() {
    run(300, Scenario::Holding);
}

#[test]
fn so_does_one_that_subscribes_with_options() {
    run(200, Scenario::Options);
    run(10, Scenario::CrowdedOptions);
}

#[test]
fn the_moving_scenario_moves_connections() {
    let moves = |seed| {
        let rng = &mut Rng::with_seed(seed);
        let mut rig = Rig::new(rng, Config::default());
        play(&mut rig, rng, Scenario::Moving);
        rig.moves
    };
    let moves: usize = (1..=30).map(moves).sum();
    assert!(moves > 100, "{moves}");
}

#[test]
fn so_does_a_crowd_that_shares_its_messages() {
    run(60, Scenario::Crowded);
}

#[test]
fn without_the_fence_publishes_overtake_subscription_changes() {
    let is_caught = |&seed: &u64| {
        let rng = &mut Rng::with_seed(seed);
        let mut rig = Rig::new(rng, Config::default());
        rig.defeats_fence = true;
        let scripts = play(&mut rig, rng, Scenario::Plain);
        arrival::check(&rig, &scripts, &replay(&rig, &scripts).history).is_err()
    };
    let caught = (1..=100).filter(is_caught).count();
    assert!(caught >= 10, "only {caught} of 100 seeds show it");
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scenario {
    Plain,
    Crowded,
    Moving,
    /// Connections move too.
    Holding,
    /// Connections move here as well.
    Options,
    CrowdedOptions,
}

impl Scenario {
    fn has_options(self) -> bool {
        matches!(self, Self::Options | Self::CrowdedOptions)
    }
}

fn run(seeds: u64, scenario: Scenario) {
    for_each_seed(seeds, |rng| {
        let config = (scenario == Scenario::Holding).then(|| linked(""));
        let mut rig = Rig::new(rng, config.unwrap_or_default());
        let scripts = play(&mut rig, rng, scenario);
        rig.server.watermark.settle(Ticket(u64::MAX));
        // Before the closes too, because they could shake loose something that was stuck.
        rig.settle();
        check(&rig, &scripts, scenario);
        rig.shut_down();
        check(&rig, &scripts, scenario);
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
fn play(rig: &mut Rig, rng: &mut Rng, scenario: Scenario) -> Vec<Script> {
    let is_crowded = matches!(scenario, Scenario::Crowded | Scenario::CrowdedOptions);
    let mut workload = Workload::new(rng, is_crowded);
    if scenario.has_options() {
        workload.patterns = OPTION_PATTERNS;
    }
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
        if matches!(
            scenario,
            Scenario::Moving | Scenario::Holding | Scenario::Options
        ) && rng.bool()
        {
            rig.move_a_connection();
        }
        if scenario == Scenario::Holding && rng.u8(..4) == 0 {
            let watermark = &rig.server.watermark;
            watermark.settle(Ticket(watermark.level().settled.0 + rng.u64(1..=3)));
        }
    }
    scripts
}

fn check(rig: &Rig, scripts: &[Script], scenario: Scenario) {
    let Replay {
        model,
        intervals,
        history,
    } = replay(rig, scripts);
    arrival::check(rig, scripts, &history).unwrap();
    let mut received = Vec::new();
    for (client, expected) in model.connections.iter().enumerate() {
        let wire = rig.wire(client);
        let verdict = if scenario.has_options() {
            // The intervals go by offsets in the model's bytes, which lack these frames.
            let (for_options, rest) = Received::take(&wire.output, OPTION_PATTERNS, wire.is_cut());
            received.push(for_options);
            expected.output.check(&rest, wire.is_cut())
        } else {
            real_time::check(&wire.output, &intervals)
                .and_then(|()| expected.output.check(&wire.output, wire.is_cut()))
        };
        if let Err(difference) = verdict {
            panic!("client {client} {difference}");
        }
        let should_be_closed = expected.closed || wire.peer != Peer::Open;
        assert_eq!(
            wire.closed_by_broker, should_be_closed,
            "whether client {client} is closed"
        );
    }
    model.options.check(&received);
}

struct Replay {
    model: Model,
    /// Indexed by client and then by request.
    intervals: Vec<Vec<Interval>>,
    history: Vec<Execution>,
}

fn replay(rig: &Rig, scripts: &[Script]) -> Replay {
    let mut events = Vec::new();
    for (client, script) in scripts.iter().enumerate() {
        let (wire, mut run_last) = (rig.wire(client), None);
        for (request, (_, place)) in script.requests.iter().enumerate() {
            let run_at = wire.run.time_of(place.end - 1);
            events.extend(run_at.map(|time| (time, client, request)));
            run_last = run_last.max(run_at);
        }
        let ended = wire.end_read_at.and(wire.end_read_at.max(run_last));
        events.extend(ended.map(|time| (time, client, script.requests.len())));
    }
    events.sort_unstable();

    let mut history = Vec::new();
    let mut model = Model::new(scripts.len());
    let blank = |script: &Script| vec![Interval::default(); script.requests.len()];
    let mut intervals: Vec<_> = scripts.iter().map(blank).collect();
    let mut first_unanswered = vec![0; scripts.len()];
    for (_, client, request) in events {
        let Some((command, place)) = scripts[client].requests.get(request) else {
            model.disconnect(client);
            continue;
        };
        if !model.connections[client].closed {
            let role = model.connections[client].role(command);
            history.push(Execution {
                client,
                request,
                role,
            });
        }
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
    Replay {
        model,
        intervals,
        history,
    }
}
