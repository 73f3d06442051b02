//! Every core matches and applies batches in ticket order, and none sleeps through one.

use std::sync::Arc;

use loom::thread;

use crate::catalog::Clearance::Publishes;
use crate::pipeline::batch::CreditLevel;
use crate::pipeline::batch::Limits;
use crate::pipeline::batch::Plan;
use crate::pipeline::sequencer::SequencerHandle;
use crate::sleeper::Sleeper;

/// The batches that one core submits, each as the shards that it touches.
type Script = &'static [&'static [u16]];

fn check(preemptions: usize, credit_batches: usize, scripts: &'static [Script]) {
    let limits = Limits {
        credit_batches,
        ..Limits::default()
    };
    let batches = scripts.iter().map(|script| script.len() as u64).sum();
    crate::with_preemptions(preemptions, move || {
        let sleepers = Vec::from_iter(scripts.iter().map(|_| Sleeper::new()));
        let doorbells = Vec::from_iter(sleepers.iter().map(|s| Arc::clone(&s.doorbell)));
        let rings = SequencerHandle::mesh(&doorbells, limits);
        let mut cores = (rings.zip(sleepers).zip(scripts))
            .map(|((rings, sleeper), script)| move || run(rings, &sleeper, script, batches));
        let first = cores.next().expect("a core");
        let others = Vec::from_iter(cores.map(thread::spawn));
        let mut finished = vec![first()];
        finished.extend(others.into_iter().map(|core| core.join().unwrap()));
        for rings in finished {
            assert!(!rings.has_batches_waiting() && !rings.has_batches_in_flight());
        }
    });
}

/// Takes turns until it has applied all cores' batches.
fn run(
    rings: SequencerHandle,
    sleeper: &Sleeper,
    mut script: Script,
    batches: u64,
) -> SequencerHandle {
    let (mut last_matched, mut applied) = (None, 0);
    let may_submit =
        |script: Script| !script.is_empty() && rings.credit_level(Publishes) != CreditLevel::None;
    loop {
        while may_submit(script) {
            let shards = script.split_off_first().expect("a batch");
            rings.submit(Arc::default(), Plan::new(shards, rings.cores()), Publishes);
        }
        while let Some(batch) = rings.next_to_match() {
            let ticket = Some(batch.ticket.0);
            assert!(last_matched < ticket, "matched out of ticket order");
            last_matched = ticket;
            batch.answer(rings.core);
            rings.finish(batch);
        }
        while let Some(batch) = rings.next_to_apply() {
            assert_eq!(batch.ticket.0, applied, "applied out of ticket order");
            applied += 1;
        }
        if applied == batches {
            return rings;
        }
        sleeper.sleep_until(|| may_submit(script) || rings.has_batches_waiting());
    }
}

#[test]
fn batches_that_cross_are_applied_in_ticket_order() {
    check(2, 1, &[&[&[1]], &[&[0]]]);
}

#[test]
fn a_batch_is_released_by_its_last_shard() {
    check(2, 1, &[&[&[0, 1]], &[]]);
}

#[test]
fn a_batch_for_no_shard_waits_for_earlier_tickets() {
    check(2, 2, &[&[&[1], &[]], &[]]);
}

#[test]
fn credit_that_another_core_returns_admits_the_next_batch() {
    check(2, 1, &[&[&[0], &[1]], &[]]);
}

#[test]
fn a_core_that_only_subscribes_is_woken() {
    check(1, 1, &[&[&[1]], &[], &[]]);
}

#[test]
fn one_shard_matches_two_origins_in_ticket_order() {
    check(2, 1, &[&[&[1]], &[&[1]]]);
}
