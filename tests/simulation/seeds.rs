//! Runs a simulation once per seed, and names the seeds that fail.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// Carries on after a failure, because the share of failing seeds says how rare a fault is.
pub fn for_each_seed(default_count: u64, simulate: impl Fn(&mut Rng)) {
    let seeds = match number_in("CORECAST_SEED") {
        Some(seed) => seed..=seed,
        None => 1..=number_in("CORECAST_SEEDS").unwrap_or(default_count),
    };
    let fails = |&seed: &u64| {
        let outcome = catch_unwind(AssertUnwindSafe(|| simulate(&mut Rng::with_seed(seed))));
        outcome
            .inspect_err(|_| eprintln!("seed {seed} failed"))
            .is_err()
    };
    let failed: Vec<u64> = seeds.clone().filter(fails).collect();
    assert!(
        failed.is_empty(),
        "{} of {} seeds failed; replay the first with CORECAST_SEED={}",
        failed.len(),
        seeds.count(),
        failed[0],
    );
}

fn number_in(variable: &str) -> Option<u64> {
    let number = env::var(variable).ok()?.parse();
    Some(number.unwrap_or_else(|_| panic!("{variable} must be a number")))
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
