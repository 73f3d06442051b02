//! Decides whether a core that has run out of work looks again for a moment before it sleeps.
//!
//! Waking a sleeper costs tens of microseconds, more than a whole batch does. But a spin
//! that finds nothing is pure waste, so each miss makes the core sit out more of its next waits.

use std::io;
use std::time::{Duration, Instant};

const SPIN: Duration = Duration::from_micros(50);
const MAX_PENALTY: u32 = 256;

#[derive(Default)]
pub struct Spinner {
    waits_to_sit_out: u32,
    /// What the next miss will cost. It doubles with a miss and fades with hits.
    penalty: u32,
}

impl Spinner {
    /// Returns whether `find_work` succeeded. That is told whether it is the first try.
    pub fn spin(
        &mut self,
        mut find_work: impl FnMut(bool) -> io::Result<bool>,
    ) -> io::Result<bool> {
        if !self.takes_part() {
            return Ok(false);
        }
        let deadline = Instant::now() + SPIN;
        let mut is_first = true;
        while !find_work(std::mem::take(&mut is_first))? {
            if Instant::now() > deadline {
                self.record_miss();
                return Ok(false);
            }
        }
        self.record_hit();
        Ok(true)
    }

    fn takes_part(&mut self) -> bool {
        let sits_out = self.waits_to_sit_out > 0;
        self.waits_to_sit_out -= u32::from(sits_out);
        !sits_out
    }

    fn record_miss(&mut self) {
        self.waits_to_sit_out = self.penalty;
        self.penalty = (2 * self.penalty + 1).min(MAX_PENALTY);
    }

    fn record_hit(&mut self) {
        self.penalty -= self.penalty.div_ceil(4);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The spins in 10,000 waits, when `hits` says whether a core's nth spin finds work.
    fn spins(spinner: &mut Spinner, hits: impl Fn(usize) -> bool) -> usize {
        let mut spins = 0;
        for _ in 0..10_000 {
            if spinner.takes_part() {
                spins += 1;
                if hits(spins) {
                    spinner.record_hit();
                } else {
                    spinner.record_miss();
                }
            }
        }
        spins
    }

    #[test]
    fn spinning_stops_under_light_load_and_resumes_under_heavy() {
        let mut spinner = Spinner::default();
        assert!(spins(&mut spinner, |_| false) < 50);
        assert!(spins(&mut spinner, |nth| nth % 2 == 0) < 120);
        assert!(spins(&mut spinner, |nth| nth % 100 != 0) > 9_700);
    }
}
