//! Keeps the scripts of many connections from adding up to a stall.
//!
//! Scripts run up a debt of time, which the time between them pays off. Once the debt is too high
//! they *rest* until it is paid. The account is the thread's, since one thread can drive many cores.

use std::cell::RefCell;
use std::time::{Duration, Instant};

const MAX_DEBT: Duration = Duration::from_millis(2);
/// Scripts may take this many times as long as all else, which short ones never do.
const SHARE: u32 = 4;
/// A core that has not used its claim by then has moved to another thread.
const CLAIM_TIME: Duration = Duration::from_millis(100);

thread_local!(static ACCOUNT: RefCell<Account> = RefCell::default());

#[derive(Default)]
struct Account {
    debt: Duration,
    charged_at: Option<Instant>,
    is_resting: bool,
    /// Of the cores that wait for the rest to end, the one whose last turn is the oldest.
    claim: Option<Turn>,
}

/// When a core last ended a rest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn(Instant);

impl Default for Turn {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Turn {
    /// Whether this core's waiting scripts may run. A rest ends at a core's second try at the
    /// earliest, so that the other cores can claim it, and replies are written in between.
    pub fn try_take(&mut self) -> bool {
        ACCOUNT.with_borrow_mut(|account| {
            if account.is_resting {
                let rested = account.since_charge(Instant::now());
                let is_next = account.claim == Some(*self);
                let has_expired = rested > CLAIM_TIME && account.claim.is_some();
                account.claim = Some(account.claim.map_or(*self, |claim| claim.min(*self)));
                if has_expired || is_next && rested * SHARE >= account.debt {
                    (*account, *self) = Default::default();
                }
            }
            !account.is_resting
        })
    }
}

impl Account {
    fn since_charge(&self, now: Instant) -> Duration {
        self.charged_at.map_or(Duration::ZERO, |then| now - then)
    }
}

pub fn is_resting() -> bool {
    ACCOUNT.with_borrow(|account| account.is_resting)
}

/// Books the time that a script has just taken.
pub fn charge(time: Duration) {
    ACCOUNT.with_borrow_mut(|account| {
        let now = Instant::now();
        let paid = account.since_charge(now).saturating_sub(time) * SHARE;
        account.debt = account.debt.saturating_sub(paid) + time;
        account.charged_at = Some(now);
        account.is_resting |= account.debt > MAX_DEBT;
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cores_of_a_thread_take_turns_in_whatever_order_they_ask() {
        let mut cores = [0, 1, 2].map(|age| Turn(Instant::now() - MAX_DEBT * age));
        let mut order = Vec::new();
        charge(MAX_DEBT * 2);
        while order.len() < 6 {
            // As if other work had paid the debt, so only the claims decide.
            ACCOUNT.with_borrow_mut(|it| (it.debt, it.charged_at) = Default::default());
            for (number, core) in cores.iter_mut().enumerate() {
                if core.try_take() {
                    order.push(number);
                    charge(MAX_DEBT * 2);
                    ACCOUNT.with_borrow_mut(|it| it.charged_at = None);
                }
            }
        }
        assert_eq!(order[..6], [2, 1, 0, 2, 1, 0]);
    }
}
