//! Measures what further shards gain and cost when the server and the load share two CPUs.
//!
//! `floods` and `random` run loads at full speed, and `rates` runs them at fixed rates.

mod floods;
mod random;
mod rates;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::runner::Runner;
use crate::servers::{Builds, Inventory, Kind};
use crate::subcommand::{Output, is_chosen};
use crate::table;

#[derive(Args)]
pub struct Options {
    /// What to measure [default: all]
    #[arg(value_name = "PART", value_delimiter = ',')]
    parts: Vec<Part>,

    /// How many loads `random` draws
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    loads: u16,

    /// The seed from which `random` draws its loads
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Throughput of 2 shards against 1 shard and against Redis
    Floods,
    /// CPU use and p99 against Redis, at fixed rates and one message at a time
    Rates,
    /// As floods, on loads drawn at random
    Random,
}

pub fn compare(options: &Options, builds: &Builds, runner: &Runner) -> Result<Output> {
    let inventory = Inventory::require(builds, &[Kind::Corecast, Kind::Redis])?;
    let (corecast, redis) = (inventory.get(Kind::Corecast)?, inventory.get(Kind::Redis)?);
    let contenders = floods::contenders(corecast, redis);
    let mut sections = Vec::new();
    if is_chosen(&options.parts, Part::Floods) {
        sections.extend(floods::measure(runner, &contenders)?);
    }
    if is_chosen(&options.parts, Part::Rates) {
        sections.extend(rates::measure_fixed_rates(runner, corecast, redis)?);
        sections.push(rates::measure_one_at_a_time(runner, corecast, redis)?);
    }
    if is_chosen(&options.parts, Part::Random) {
        sections.extend(random::measure(
            runner,
            &contenders,
            options.loads,
            options.seed,
        )?);
    }
    let page = table::render("Shards on shared CPUs", &sections, &inventory, runner);
    Ok(vec![("shards.md", page)])
}
