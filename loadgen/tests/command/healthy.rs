//! A healthy server is found faultless, and the counts agree with its own.

use crate::mock::{Fault, Mock, PASSWORD};
use crate::{BRIEF_LOAD, Outcome, PROTOCOLS, aimed_at, run};

#[track_caller]
fn assert_clean(options: &str, fanout: u64) -> Outcome {
    let mock = Mock::start(Fault::None, 0);
    let outcome = run(&mock, options);
    let counts = mock.counts();
    outcome.assert_faults(&[]);
    assert!(counts.published > 0);
    assert_eq!(counts.delivered, counts.published * fanout);
    assert_eq!(outcome.report["total_published"], counts.published);
    assert_eq!(outcome.report["total_delivered"], counts.delivered);
    outcome
}

#[test]
fn every_topology_is_delivered_in_every_protocol() {
    for protocol in PROTOCOLS {
        for (load, fanout) in [
            ("--subscribers 5 --pipeline 1", 5),
            ("--publishers 3 --subscribers 4 --channels 30 --zipf 1", 1),
            ("--subscribers 6 --patterns 12 --channels 50 --fanout 3", 3),
            ("--publishers 2 --subscribers 2 --threads 3 --window 1", 2),
        ] {
            let options = format!("--protocol {protocol} --duration 100ms {load}");
            let report = assert_clean(&options, fanout).report;
            assert_eq!(report["latency"]["samples"], report["total_delivered"]);
        }
    }
}

#[test]
fn a_fixed_rate_sends_exactly_what_is_due() {
    let options = format!("{BRIEF_LOAD} --publishers 4 --threads 2");
    assert_eq!(assert_clean(&options, 1).report["total_published"], 200);
}

#[test]
fn a_window_of_one_is_freed_from_another_thread() {
    let outcome = assert_clean(&format!("{BRIEF_LOAD} --window 1 --threads 2"), 1);
    assert_eq!(outcome.report["total_published"], 200);
}

#[test]
fn the_warmup_is_checked_but_not_timed() {
    // Messages are due at 0, 500 ms and 1 s.
    let report = assert_clean("--rate 2 --warmup 450ms --duration 800ms", 1).report;
    assert_eq!(report["total_delivered"], 3);
    assert_eq!(report["latency"]["samples"], 2);
}

#[test]
fn payloads_may_outgrow_every_buffer() {
    for protocol in PROTOCOLS {
        let load = "--payload 12MB --subscribers 2 --rate 3 --duration 900ms";
        let outcome = assert_clean(&format!("--protocol {protocol} {load}"), 2);
        assert_eq!(outcome.report["total_delivered"], 6);
    }
}

#[test]
fn empty_payloads_are_counted_and_the_report_says_so() {
    for protocol in PROTOCOLS {
        let options = format!("--protocol {protocol} --payload 0 --duration 100ms");
        let outcome = assert_clean(&options, 1);
        assert_eq!(outcome.report["checking"], "count_only");
        assert!(outcome.report["latency"].is_null());
        assert!(outcome.text.contains("only counts were checked"));
    }
}

#[test]
fn a_password_is_sent_but_never_reported() {
    let options = format!("{BRIEF_LOAD} --user ali --password {PASSWORD}");
    let outcome = assert_clean(&options, 1);
    assert!(!format!("{}{}", outcome.report, outcome.text).contains(PASSWORD));
}

#[test]
fn nats_pings_are_answered_by_publishers_and_subscribers() {
    let mock = Mock::start(Fault::None, 20);
    let options = format!("--protocol nats --subscribers 2 {BRIEF_LOAD}");
    assert!(aimed_at(&mock, &options).output().unwrap().status.success());
    assert_eq!(mock.counts().pongs, 3);
}
