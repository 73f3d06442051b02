//! Each thing that a server can do wrong is counted exactly, and fails the run.

use std::time::Duration;

use crate::mock::{Fault, Mock};
use crate::{BRIEF_LOAD, Outcome, PROTOCOLS, run};

/// Long enough that a busy machine does not turn a slow delivery into a lost one.
const DRAIN: &str = "--drain-timeout 700ms";

/// Runs 200 messages in each protocol at once, with a fault at message number `fault_at`.
fn provoke(fault: Fault, fault_at: u64, load: &str, expected: &[(&str, u64)]) -> [Outcome; 3] {
    let outcomes = std::thread::scope(|scope| {
        let threads = PROTOCOLS.map(|protocol| {
            let options = format!("--protocol {protocol} {BRIEF_LOAD} {DRAIN} {load}");
            scope.spawn(move || run(&Mock::start(fault, fault_at), &options))
        });
        threads.map(|thread| thread.join().unwrap())
    });
    outcomes.iter().for_each(|o| o.assert_faults(expected));
    outcomes
}

#[test]
fn a_dropped_message_is_lost_to_each_subscriber() {
    provoke(Fault::Drop, 50, "--subscribers 3", &[("lost", 3)]);
}

#[test]
fn loss_at_the_tail_is_found_by_draining() {
    provoke(Fault::DropTheRest, 191, "--publishers 2", &[("lost", 10)]);
}

#[test]
fn a_duplicate_is_counted_even_if_it_comes_last() {
    for fault_at in [50, 200] {
        provoke(Fault::Duplicate, fault_at, "", &[("duplicated", 1)]);
    }
}

#[test]
fn order_is_checked_across_channels() {
    provoke(Fault::Delay, 50, "--channels 500", &[("reordered", 1)]);
}

#[test]
fn a_message_for_others_is_misdelivered() {
    let load = "--subscribers 4 --channels 4";
    provoke(Fault::Broadcast, 50, load, &[("misdelivered", 3)]);
}

#[test]
fn unstamped_messages_are_checked_by_count() {
    provoke(Fault::Drop, 50, "--payload 4", &[("lost", 1)]);
    provoke(Fault::Duplicate, 50, "--payload 4", &[("duplicated", 1)]);
}

#[test]
fn a_disconnect_ends_the_run() {
    let fault = Fault::DisconnectSubscriber;
    for outcome in provoke(fault, 50, "--subscribers 2", &[("disconnects", 1)]) {
        let reason = "subscriber 0: the server closed the connection";
        assert_eq!(outcome.report["ended_early"], reason);
    }
}

#[test]
fn a_refused_publish_is_reported_in_the_servers_words() {
    for outcome in provoke(Fault::Refuse, 50, "--pipeline 1", &[("disconnects", 1)]) {
        assert!(outcome.text.contains("not now"), "{}", outcome.text);
    }
}

#[test]
fn a_loss_does_not_block_a_window_of_one() {
    let mock = Mock::start(Fault::Drop, 50);
    let outcome = run(&mock, &format!("{BRIEF_LOAD} --window 1 --drain-timeout 2"));
    outcome.assert_faults(&[("lost", 1)]);
    assert_eq!(outcome.report["total_delivered"], 199);
}

#[test]
fn the_window_bounds_what_is_undelivered() {
    let mock = Mock::start(Fault::DropTheRest, 1);
    let options = "--publishers 3 --window 37 --duration 300ms --drain-timeout 50ms";
    run(&mock, options).assert_faults(&[("lost", 37)]);
}

#[test]
fn the_pipeline_bounds_what_is_unanswered() {
    for protocol in PROTOCOLS {
        let mock = Mock::start(Fault::Stall(Duration::from_secs(60)), 1);
        let load = "--publishers 2 --pipeline 7 --duration 200ms --drain-timeout 50ms";
        run(&mock, &format!("--protocol {protocol} {load}")).assert_faults(&[("lost", 14)]);
    }
}

/// Without pipelining only one message is in flight during the stall. Timed from their actual
/// sending, the other 198 would look quick.
#[test]
fn a_stall_shows_in_fixed_rate_latency() {
    let stall = Fault::Stall(Duration::from_millis(300));
    for outcome in provoke(stall, 2, "--pipeline 1", &[]) {
        assert_eq!(outcome.report["latency"]["samples"], 200);
        assert!(outcome.latency_ms("p50_us") > 240.0, "{}", outcome.text);
        assert!(outcome.latency_ms("max_us") > 299.0, "{}", outcome.text);
    }
}

#[test]
fn a_stall_that_begins_in_the_warmup_is_timed() {
    let mock = Mock::start(Fault::Stall(Duration::from_millis(600)), 1);
    let outcome = run(&mock, "--pipeline 1 --window 1 --warmup 300ms --duration 1");
    outcome.assert_faults(&[]);
    assert!(outcome.latency_ms("max_us") > 599.0, "{}", outcome.text);
}

#[test]
fn a_measurement_without_deliveries_fails() {
    for payload in [4, 64] {
        let mock = Mock::start(Fault::Stall(Duration::from_millis(800)), 2);
        let load = format!("--payload {payload} --pipeline 1 --warmup 300ms --duration 100ms");
        run(&mock, &load).assert_fails_without_faults("nothing was delivered");
    }
}

/// The stall outlasts the time for overdue messages, but not the drain that follows it.
#[test]
fn a_rate_that_is_not_reached_fails() {
    let mock = Mock::start(Fault::Stall(Duration::from_millis(1100)), 50);
    let outcome = run(&mock, &format!("{BRIEF_LOAD} {DRAIN} --pipeline 1"));
    outcome.assert_fails_without_faults("the rate was not reached");
    assert_eq!(outcome.report["unsent"], 150);
}
