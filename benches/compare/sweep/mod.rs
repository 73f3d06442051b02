//! Runs the sweep: every feature beside Redis or a baseline build, with the worst ratio first.

mod rows;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use self::rows::{Row, Work};
use crate::column::Column;
use crate::contender::{Contender, Setup};
use crate::results::{Section, TrialResult};
use crate::runner::Runner;
use crate::servers::{Builds, Inventory, Kind};
use crate::subcommand::{Output, target_folder};
use crate::table;
use crate::workloads::{Goal, Load, Metric, Trial};

#[derive(Args)]
pub struct Options {
    /// Run only the rows whose id contains one of these [default: all]
    #[arg(long, value_delimiter = ',', value_name = "TEXT")]
    only: Vec<String>,

    /// Leave out the rows whose id contains one of these
    #[arg(long, value_delimiter = ',', value_name = "TEXT")]
    skip: Vec<String>,

    /// How to share the two CPUs
    #[arg(long, ignore_case = true, default_value = "a")]
    column: Column,

    /// A Python that has redis-py [default: the one that tests/interop/install makes]
    #[arg(long, value_name = "FILE")]
    python: Option<PathBuf>,
}

impl Options {
    fn check_filters(&self) -> Result<()> {
        let rows = [rows::against_redis(), rows::rules()];
        let ids = Vec::from_iter(rows.iter().flatten().map(|row| row.id));
        for text in self.only.iter().chain(&self.skip) {
            let is_known = ids.iter().any(|id| id.contains(text));
            ensure!(
                is_known,
                "no row's id contains `{text}`; the ids are {}",
                ids.join(", ")
            );
        }
        Ok(())
    }

    /// The chosen rows, or an error that says what one of them lacks.
    fn trials(&self, rows: Vec<Row>, column: Column) -> Result<Vec<(Trial, Setup<'static>)>> {
        let chosen = rows.into_iter().filter(|row| {
            let has_any = |texts: &[String]| texts.iter().any(|text| row.id.contains(text));
            (self.only.is_empty() || has_any(&self.only)) && !has_any(&self.skip)
        });
        chosen
            .map(|row| Ok((self.trial(&row, column)?, row.setup)))
            .collect()
    }

    fn trial(&self, row: &Row, column: Column) -> Result<Trial> {
        let load = match row.work {
            Work::Messages(load) => Load::Messages(load.into()),
            Work::MessagesAndChurn(load, family) => Load::MessagesAndChurn(load.into(), family),
            Work::Operation(operation) => Load::Operation(operation),
            Work::Program(program) => {
                let installed = target_folder().join("interop/python/bin/python");
                let executable = program.locate(self.python.as_ref().unwrap_or(&installed));
                let advice = || format!("cannot run {0} (`--skip {0}` leaves it out)", row.id);
                Load::Program(program, executable.with_context(advice)?)
            }
        };
        Ok(Trial {
            name: format!("`{}`: {}", row.id, row.name),
            metric: match load {
                Load::Operation(_) => Metric::OperationsPerSecond,
                _ => Metric::DeliveriesPerSecond,
            },
            load,
            column,
            goal: Goal::AtLeast(row.target),
        })
    }
}

pub fn compare(options: &Options, builds: &Builds, runner: &Runner) -> Result<Output> {
    options.check_filters()?;
    let reference = builds.reference();
    let inventory = Inventory::require(builds, &[Kind::Corecast, reference])?;
    let (corecast, peer) = (inventory.get(Kind::Corecast)?, inventory.get(reference)?);
    let column = options.column;
    let mut features = options.trials(rows::against_redis(), column)?;
    let mut rules = options.trials(rows::rules(), column)?;
    let note = if reference == Kind::Baseline {
        features.append(&mut rules);
        "Both builds have the same settings. Messages are counted in deliveries."
    } else {
        "A row that can be batched has a target of 2x, and one that cannot has 1x. \
         Messages are counted in deliveries. Redis has no limit on a subscriber's backlog."
    };

    let mut sections = vec![
        Section {
            title: format!("Against {}, in column {column:?}", reference.name()),
            note: note.into(),
            results: ranked(runner, features, |setup| {
                [corecast, peer].map(|server| Contender::new(server, setup))
            })?,
            table: table::ratios,
        },
        Section {
            title: format!(
                "A user with channel rules against the default user, in column {column:?}"
            ),
            note: "Each rule is a prefix, and only the last one admits the channels.".into(),
            results: ranked(runner, rules, |setup| {
                let without = Setup {
                    channel_rules: 0,
                    ..setup
                };
                Contender::pair(corecast, [("With rules", setup), ("Default user", without)])
            })?,
            table: table::ratios,
        },
    ];
    sections.retain(Section::has_entries);
    ensure!(!sections.is_empty(), "--only and --skip leave no row");
    Ok(vec![(
        "sweep.md",
        table::render("The sweep", &sections, &inventory, runner),
    )])
}

/// Measures the trials, and puts those without a ratio first, and then the lowest.
fn ranked<'a>(
    runner: &Runner,
    trials: Vec<(Trial, Setup<'a>)>,
    pair: impl Fn(Setup<'a>) -> [Contender<'a>; 2],
) -> Result<Vec<TrialResult<'a>>> {
    let results = trials
        .into_iter()
        .map(|(trial, setup)| runner.measure(trial, &pair(setup)));
    let mut results = results.collect::<Result<Vec<_>>>()?;
    let ratio = |result: &TrialResult| result.ratio().unwrap_or(0.0);
    results.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
    Ok(results)
}
