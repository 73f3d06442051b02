//! A sleeping core misses neither work nor returned credit.

use std::sync::Arc;

use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use loom::thread;

use crate::pipeline::batch::Limits;
use crate::pipeline::batch::{Credit, CreditLevel};
use crate::sleeper::Sleeper;

fn sleep_through_rings_from(ringers: usize) {
    let sleeper = Sleeper::new();
    let work = Vec::from_iter((0..ringers).map(|_| Arc::new(AtomicBool::new(false))));
    for flag in work.clone() {
        let doorbell = Arc::clone(&sleeper.doorbell);
        thread::spawn(move || {
            flag.store(true, Relaxed);
            doorbell.ring();
        });
    }
    sleeper.sleep_until(|| work.iter().all(|flag| flag.load(Relaxed)));
}

#[test]
fn a_sleeper_never_misses_work() {
    loom::model(|| sleep_through_rings_from(1));
}

#[test]
fn a_ring_that_finds_the_bell_already_rung_is_not_lost() {
    crate::with_preemptions(3, || sleep_through_rings_from(2));
}

/// Borrows for batches of these sizes, which other threads then drop, and waits for `wanted`.
fn wait_for_credit(credit_batches: usize, batch_bytes: &[usize], wanted: &[CreditLevel]) {
    let sleeper = Sleeper::new();
    let limits = Limits {
        credit_batches,
        credit_bytes: 100,
    };
    let credit = Arc::new(Credit::new(limits, Arc::clone(&sleeper.doorbell)));
    let loans = Vec::from_iter(batch_bytes.iter().map(|&bytes| credit.borrow(bytes)));
    assert!(!wanted.contains(&credit.credit_level()));
    for credit in loans {
        thread::spawn(move || drop(credit));
    }
    sleeper.sleep_until(|| wanted.contains(&credit.credit_level()));
}

#[test]
fn returned_batches_wake_a_core_that_has_no_credit() {
    loom::model(|| wait_for_credit(1, &[1], &[CreditLevel::Reserve, CreditLevel::Ample]));
}

#[test]
fn returned_bytes_wake_a_core_that_has_no_credit() {
    crate::with_preemptions(3, || {
        wait_for_credit(8, &[1, 500], &[CreditLevel::Reserve, CreditLevel::Ample]);
    });
}

#[test]
fn a_flood_that_waits_for_ample_credit_is_woken() {
    crate::with_preemptions(3, || wait_for_credit(2, &[1, 1], &[CreditLevel::Ample]));
}
