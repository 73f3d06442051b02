//! How the real engines scale with their sockets in memory: `cargo bench --bench scaling`.
//!
//! Arguments choose tables (`threads`, `projection`, `light`) and loads by name.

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
/// Pairs of runs on real threads.
const PAIRS: usize = 21;
/// CPUs that pass a cache line this quickly share a cache.
const NEAR: Duration = Duration::from_nanos(80);
const TABLES: [&str; 3] = ["threads", "projection", "light"];
const PROJECTED_CORES: [usize; 5] = [1, 2, 8, 16, 64];

fn main() -> std::io::Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        eprintln!("This is not a test. Run it with `cargo bench --bench scaling`.");
        return Ok(());
    }
    allocator::keep_returning_memory()?;
    let tables = chosen(TABLES, |table| table);
    let loads = chosen(Load::all(), |load| load.name);
    if tables.contains(&"threads") {
        println!(
            "\nMeasured, with a thread for each core. Speed-ups are medians of so many pairs:"
        );
        println!("\n| Load | 1 core | 2 cores | Speed-up | CPUs near | CPUs far |");
        println!("|---|--:|--:|--:|--:|--:|");
        loads.iter().for_each(print_measured);
    }
    if tables.contains(&"projection") {
        println!("\nEstimated speed-up, and the share of the time for which the cores have work:");
        print_head();
        loads.iter().for_each(print_projected);
    }
    if tables.contains(&"light") {
        println!("\nMeasured, one publish at a time on one thread:");
        print_head();
        let times = in_alternation(light::time_per_publish);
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

fn print_measured(load: &Load) {
    let rate = |cores| load.deliveries() as f64 / threads::one_per_core(load, cores).as_secs_f64();
    let pair = |_| (rate(1), rate(2), threads::cache_line_trip() < NEAR);
    let pairs = Vec::from_iter((0..PAIRS).map(pair));
    let speed_up = |is_wanted: fn(bool) -> bool| {
        let pairs = pairs.iter().filter(|pair| is_wanted(pair.2));
        match Vec::from_iter(pairs.map(|(one, two, _)| two / one)) {
            ratios if ratios.is_empty() => "none".into(),
            ratios => format!("{1:.2}x ({0})", ratios.len(), median(ratios)),
        }
    };
    println!(
        "| {} | {:.1}M/s | {:.1}M/s | {} | {} | {} |",
        load.name,
        median(pairs.iter().map(|pair| pair.0).collect()) / 1e6,
        median(pairs.iter().map(|pair| pair.1).collect()) / 1e6,
        speed_up(|_| true),
        speed_up(|is_near| is_near),
        speed_up(|is_near| !is_near),
    );
}

fn print_projected(load: &Load) {
    let runs = in_alternation(|cores| projection::run(load, cores));
    let mut cells = runs.iter().map(|(time, busy)| {
        let speed_up = runs[0].0.div_duration_f64(*time);
        format!("{speed_up:.1}x, {:.0}%", 100.0 * busy)
    });
    println!("| {} | {} |", load.name, cells.join(" | "));
}

fn print_head() {
    println!("\n| Cores | {} |", PROJECTED_CORES.iter().join(" | "));
    println!("|---|{}", "--:|".repeat(PROJECTED_CORES.len()));
}

/// Gives the median for each number of cores. They alternate, so that a drift in the machine's
/// speed affects all alike.
fn in_alternation<T: PartialOrd>(run: impl Fn(usize) -> T) -> [T; PROJECTED_CORES.len()] {
    let mut samples = PROJECTED_CORES.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (samples, cores) in samples.iter_mut().zip(PROJECTED_CORES) {
            samples.push(run(cores));
        }
    }
    samples.map(median)
}

fn median<T: PartialOrd>(mut values: Vec<T>) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).expect("no figure is NaN"));
    values.swap_remove(values.len() / 2)
}
