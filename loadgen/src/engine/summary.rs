//! Adds up what the workers saw, once they have all stopped, into a report.

use hdrhistogram::Histogram;

use super::member::Tally;
use super::plan::Plan;
use super::receivers::Receiver;
use super::recorder::{Recorder, new_histogram};
use super::senders::Sender;
use super::shared::Shared;
use super::worker::{Measurement, Worker};
use crate::options::{Endpoint, Target};
use crate::report::{Checking, Cpu, Faults, Latency, Report};

pub fn report(
    target: &Target,
    plan: &Plan,
    shared: &Shared,
    workers: &[Worker],
    measurements: &[Measurement],
    server_cores: Option<f64>,
) -> Report {
    let each = |figure: fn(&Measurement) -> f64| measurements.iter().map(figure);
    let seconds = each(|m| m.seconds).fold(0.0, f64::max);
    let latency = merge(workers.iter().map(|worker| &worker.receivers.latency));
    let send_lag = merge(workers.iter().map(|worker| &worker.senders.send_lag));
    let mut workload = plan.workload.clone();
    workload.channels = Some(workload.channel_count());
    workload.window = Some(workload.window_messages());
    workload.threads = plan.workers;
    Report {
        label: target.endpoint().to_string(),
        server: target.endpoint().to_string(),
        subscriber_servers: Vec::from_iter(
            target
                .subscriber_endpoints()
                .iter()
                .map(Endpoint::to_string),
        ),
        tls: target.tls.tls,
        protocol: plan.protocol,
        workload,
        measured_seconds: seconds,
        publishes_per_second: each(|m| per_second(m.published, m.seconds)).sum(),
        deliveries_per_second: each(|m| per_second(m.delivered, m.seconds)).sum(),
        total_published: shared.window.admitted(),
        total_delivered: shared.delivered(),
        unsent: workers.iter().map(|worker| worker.senders.unsent()).sum(),
        checking: plan.checking,
        faults: faults(plan, workers),
        ended_early: shared.halt_reason().map(str::to_owned),
        cpu: Cpu::new(each(|m| m.cpu_cores).collect(), server_cores, seconds),
        send_lag_p99_us: Latency::of(send_lag).map(|lag| lag.p99_us),
        latency: Latency::of(latency),
    }
}

fn per_second(count: u64, seconds: f64) -> f64 {
    if count == 0 {
        0.0
    } else {
        count as f64 / seconds
    }
}

fn merge<'a>(recorders: impl Iterator<Item = &'a Recorder>) -> Histogram<u64> {
    recorders.fold(new_histogram(), |sum, recorder| sum + &recorder.histogram)
}

fn faults(plan: &Plan, workers: &[Worker]) -> Faults {
    let senders = Vec::from_iter(workers.iter().flat_map(|worker| &worker.senders.all));
    let mut faults = Faults {
        disconnects: senders.iter().filter(|s| s.connection.is_none()).count() as u64,
        ..Faults::default()
    };
    for receiver in workers.iter().flat_map(|worker| &worker.receivers.all) {
        faults += receiver.subscriber.checker.faults();
        if receiver.connection.is_none() {
            faults.disconnects += 1;
        } else if !plan.topology.has_groups {
            faults += final_faults(plan, receiver, &senders);
        }
    }
    if plan.topology.has_groups {
        faults += group_faults(plan, workers, &senders);
    }
    faults
}

/// Like [`final_faults`], for what the members of each queue group have received together.
fn group_faults(plan: &Plan, workers: &[Worker], senders: &[&Sender]) -> Faults {
    let (topology, mut faults) = (&plan.topology, Faults::default());
    for Sender { publisher, .. } in senders.iter().filter(|s| s.connection.is_some()) {
        let mut tallies = vec![Tally::default(); topology.audiences];
        for receiver in workers.iter().flat_map(|worker| &worker.receivers.all) {
            for audience in topology.audiences_of_subscriber(receiver.id) {
                let stream = topology.stream(audience, publisher.id);
                tallies[audience] += receiver.subscriber.checker.tally(stream);
            }
        }
        for (tally, &sent) in tallies.iter().zip(publisher.sent.iter()) {
            faults += tally.faults(sent);
        }
    }
    faults
}

/// The faults that show only against the final counts. A publisher that was disconnected does not
/// know what reached the server, so its last messages are not called lost.
fn final_faults(plan: &Plan, receiver: &Receiver, senders: &[&Sender]) -> Faults {
    let checker = &receiver.subscriber.checker;
    let audiences = plan.topology.audiences_of_subscriber(receiver.id);
    let sent = |sender: &&Sender| -> u64 {
        audiences
            .iter()
            .map(|&audience| sender.publisher.sent[audience])
            .sum()
    };
    let connected = senders.iter().filter(|s| s.connection.is_some());
    let mut faults = Faults::default();
    match plan.checking {
        Checking::Sequence => {
            for Sender { publisher, .. } in connected {
                for &audience in &audiences {
                    let stream = plan.topology.stream(audience, publisher.id);
                    faults.lost += checker.missing_tail(stream, publisher.sent[audience]);
                }
            }
        }
        Checking::CountOnly => {
            let least: u64 = connected.map(sent).sum();
            let most: u64 = senders.iter().map(sent).sum();
            faults.lost = least.saturating_sub(checker.received());
            faults.duplicated = checker.received().saturating_sub(most);
        }
    }
    faults
}
