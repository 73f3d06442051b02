//! Estimates a load's time on more cores than the machine has.
//!
//! One thread runs all the real engines. The core whose virtual clock is earliest runs its next
//! stage, and that clock advances by the time which the stage really took. `docs/performance.md` says
//! what this leaves out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::broker::{self, Clock};
use crate::driver::{Driver, Stage};
use crate::load::Load;

/// An idle core looks for work this often. It stands for a poll and a yield, and bounds the steps.
const SHORTEST_TURN: Duration = Duration::from_micros(2);

/// A stage fills rings as soon as it is run, which in virtual time is before it has ended.
/// So each batch in a core's two rings has a time before which it may not be taken.
#[derive(Clone, Default)]
struct Timeline {
    now: Duration,
    turn_began: Duration,
    to_match: VecDeque<Duration>,
    to_apply: VecDeque<Duration>,
}

impl Timeline {
    fn ring(&mut self, stage: Stage) -> Option<&mut VecDeque<Duration>> {
        match stage {
            Stage::Match => Some(&mut self.to_match),
            Stage::Apply => Some(&mut self.to_apply),
            _ => None,
        }
    }

    /// Gives a time to the batches that have joined the ring of `stage`.
    fn note_arrivals(&mut self, driver: &Driver, stage: Stage, time: Duration) {
        let arrivals = driver.engine.batches_waiting() - self.to_match.len() - self.to_apply.len();
        let ring = self.ring(stage).expect("the stage has a ring");
        ring.extend(std::iter::repeat_n(time, arrivals));
    }
}

/// Gives the time that the load takes, and the share of it for which the cores have work.
pub fn run(load: &Load, cores: usize) -> (Duration, f64) {
    let clock = Arc::new(AtomicU64::new(0));
    let mut drivers = broker::loaded(load, cores, Clock::Virtual(Arc::clone(&clock)));
    let mut timelines = vec![Timeline::default(); cores];
    // A release waits for other shards' matches too, which have ended by this time.
    let (mut all_matched, mut busy) = (Duration::ZERO, Duration::ZERO);
    while !drivers.iter().all(Driver::is_done) {
        let cores = drivers.iter_mut().zip(&mut timelines);
        let (driver, timeline) = cores.min_by_key(|(_, it)| it.now).expect("there is a core");
        let (stage, now) = (driver.stage, timeline.now);
        let next_batch = timeline.ring(stage).and_then(|ring| ring.front());
        let may_take_batch = next_batch.is_some_and(|&time| time <= now);
        clock.store(now.as_nanos() as u64, Relaxed);

        let start = Instant::now();
        let has_worked = driver.step(may_take_batch);
        timeline.now += start.elapsed();

        if has_worked {
            busy += timeline.now - now;
            timeline.ring(stage).and_then(VecDeque::pop_front);
        }
        let (next_stage, time) = match stage {
            Stage::Sequence => (Stage::Match, timeline.now),
            Stage::Match if has_worked => {
                all_matched = all_matched.max(timeline.now);
                (Stage::Apply, all_matched)
            }
            Stage::Flush => {
                timeline.now = timeline.now.max(timeline.turn_began + SHORTEST_TURN);
                timeline.turn_began = timeline.now;
                continue;
            }
            _ => continue,
        };
        for (driver, timeline) in drivers.iter().zip(&mut timelines) {
            timeline.note_arrivals(driver, next_stage, time);
        }
    }
    load.check_deliveries(drivers.iter_mut().map(Driver::take_pushed_bytes));
    let ends = timelines.iter().map(|timeline| timeline.now);
    let end = ends.max().expect("there is a core");
    (end, busy.div_duration_f64(end) / cores as f64)
}
