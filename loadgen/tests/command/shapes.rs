//! Mixes and random payloads are checked like any other load, and impossible shapes are refused.

use crate::mock::{Fault, Mock};
use crate::{BRIEF_LOAD, aimed_at, run};

const MIX: &str = "--publishers 2 --subscribers 5 --channels 20 --fanout 2 --mix";

#[test]
fn each_fault_in_a_mix_is_counted() {
    for (fault, fault_at, expected) in [
        (Fault::None, 0, &[][..]),
        (Fault::Drop, 50, &[("lost", 2)]),
        (Fault::Drop, 200, &[("lost", 2)]),
        (Fault::Duplicate, 50, &[("duplicated", 2)]),
    ] {
        let options = format!("{BRIEF_LOAD} {MIX} --window 8 --drain-timeout 700ms");
        run(&Mock::start(fault, fault_at), &options).assert_faults(expected);
    }
}

#[test]
fn incompressible_payloads_keep_their_stamps() {
    let options = format!("{BRIEF_LOAD} --incompressible");
    run(&Mock::start(Fault::Duplicate, 50), &options).assert_faults(&[("duplicated", 1)]);
}

#[test]
fn impossible_shapes_are_refused() {
    let mock = Mock::start(Fault::None, 0);
    for (options, reason) in [
        ("--protocol nats --multi", "RESP servers only"),
        ("--protocol nats --sharded", "RESP servers only"),
        ("--sharded --patterns 2", "cannot be used with"),
        ("--overlap", "--patterns"),
        ("--mix", "--fanout"),
        ("--mix --fanout 2", "more than --subscribers"),
    ] {
        let output = aimed_at(&mock, options).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{options}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(reason));
    }
}
