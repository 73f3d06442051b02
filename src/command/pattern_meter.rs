//! Tells what patterns will add to the cost of a publish, before it is in a batch.
//!
//! Trying a few against the core's replica gives a fair figure for all: the more patterns
//! there are, the more often one is tried, at random, so that no order of channels misleads it.

use crate::routing::Routes;

/// On average, a sample is due once trying every pattern would have cost this much.
const SAMPLE_COST: usize = 8 << 20;
/// However many patterns there are, sampling adds no more than one lookup to this many.
const LEAST_GAP: usize = 32;

pub struct PatternMeter {
    latest_cost: usize,
    until_sample: usize,
    rng: fastrand::Rng,
}

impl Default for PatternMeter {
    fn default() -> Self {
        Self {
            latest_cost: 0,
            until_sample: 0,
            rng: fastrand::Rng::with_seed(0),
        }
    }
}

impl PatternMeter {
    #[inline(always)]
    pub fn price(&mut self, routes: &Routes, channel: &[u8]) -> usize {
        let worst = routes.total_pattern_cost();
        if worst == 0 {
            return 0;
        }
        let risk = Routes::scale_cost(worst.min(SAMPLE_COST / LEAST_GAP), channel);
        match self.until_sample.checked_sub(risk) {
            Some(rest) => self.until_sample = rest,
            None => self.sample(routes, channel),
        }
        Routes::scale_cost(self.latest_cost, channel)
    }

    #[cold]
    fn sample(&mut self, routes: &Routes, channel: &[u8]) {
        self.latest_cost = routes.pattern_cost(channel);
        self.until_sample = self.rng.usize(..2 * SAMPLE_COST);
    }
}
