//! How the real engines scale with their sockets in memory: `cargo bench --bench scaling`.
//!
//! Arguments choose tables (`threads`, `one-thread`, `projection`, `light`) and loads by name.

#[path = "../../src/runtime/allocator.rs"]
mod allocator;
mod broker;
#[path = "../../tests/common/mod.rs"]
mod common;
mod driver;
mod light;
mod load;
mod projection;
mod socket;
mod threads;

use std::time::Duration;

use itertools::Itertools;

use load::Load;

const ROUNDS: usize = 5;
const TABLES: [&str; 4] = ["threads", "one-thread", "projection", "light"];
const PROJECTED_CORES: [usize; 5] = [1, 2, 8, 16, 64];

fn main() -> std::io::Result<()> {
    allocator::keep_returning_memory()?;
    let (tables, loads) = (
        chosen(TABLES, |table| table),
        chosen(Load::all(), |load| load.name),
    );
    if tables.contains(&"threads") {
        println!("\nMeasured, with a thread for each core. Deliveries a second, and the speed-up:");
        print_rates(&loads, &[1, 2], threads::one_per_core);
    }
    if tables.contains(&"one-thread") {
        println!("\nMeasured, with one thread for all cores:");
        print_rates(&loads, &[1, 2, 16], threads::one_for_all);
    }
    if tables.contains(&"projection") {
        println!("\nEstimated, with a virtual clock for each core:");
        print_rates(&loads, &PROJECTED_CORES, projection::run);
    }
    if tables.contains(&"light") {
        println!("\nMeasured, one publish at a time on one thread:");
        let times = medians(&PROJECTED_CORES, light::time_per_publish);
        print_head(&PROJECTED_CORES);
        let mut cells = times.iter().map(|time| format!("{} ns", time.as_nanos()));
        println!("| one publish | {} |", cells.join(" | "));
    }
    Ok(())
}

/// The items that the arguments name, or all if they name none.
fn chosen<T, const N: usize>(items: [T; N], name: impl Fn(&T) -> &str) -> Vec<T> {
    let is_named = |item: &T| std::env::args().any(|argument| argument == name(item));
    let takes_all = !items.iter().any(is_named);
    Vec::from_iter(items.into_iter().filter(|item| takes_all || is_named(item)))
}

fn print_rates(loads: &[Load], core_counts: &[usize], run: fn(&Load, usize) -> Duration) {
    print_head(core_counts);
    for load in loads {
        let times = medians(core_counts, |cores| run(load, cores));
        let mut cells = times.iter().map(|time| {
            let millions = load.deliveries() as f64 / time.as_secs_f64() / 1e6;
            format!("{millions:.1}M ({:.2}x)", times[0].div_duration_f64(*time))
        });
        println!("| {} | {} |", load.name, cells.join(" | "));
    }
}

fn print_head(core_counts: &[usize]) {
    println!("\n| Cores | {} |", core_counts.iter().join(" | "));
    println!("|---|{}", "--:|".repeat(core_counts.len()));
}

/// The core counts alternate, so that a drift in the machine's speed affects all alike.
fn medians(core_counts: &[usize], run: impl Fn(usize) -> Duration) -> Vec<Duration> {
    let mut samples = vec![Vec::new(); core_counts.len()];
    for _ in 0..ROUNDS {
        for (times, &cores) in samples.iter_mut().zip(core_counts) {
            times.push(run(cores));
        }
    }
    let median = |mut times: Vec<Duration>| *times.select_nth_unstable(ROUNDS / 2).1;
    samples.into_iter().map(median).collect()
}
