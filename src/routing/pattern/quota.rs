//! Limits the patterns that the index cannot keep cheap, since every publish pays for those.
//!
//! The index tells patterns apart by their [selective](super::key::Key::is_selective) keys. Those
//! with the same ones form a *family*, and are tried one by one. A small family is harmless. Any
//! further member is *costly*, and draws on a quota of its connection and on one of the broker.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};

use ahash::RandomState;

use super::glob_syntax::{Placement, subpatterns};
use super::key::{Anchor, keys};
use super::{OptionPattern, PatternOption};
use crate::routing::Refusal;

/// These three are weights. A pattern weighs 1, and 1 more for each `WEIGHT_BYTES` outside its keys.
const FREE_PER_FAMILY: u32 = 4;
const COSTLY_PER_CONNECTION: u32 = 128;
const COSTLY_IN_ALL: u32 = 512;
const WEIGHT_BYTES: usize = 64;
/// Added for a costly pattern with `?` or a class between two stars, which is slow to search for.
const SEARCH_WEIGHT: u32 = 7;

/// A message costs a step for each queue group that it reaches.
pub const QUEUE_GROUPS_PER_GLOB: usize = 128;

/// Shared by all cores, and never used on a publish's way.
#[derive(Default)]
pub struct PatternQuota {
    seed: RandomState,
    tables: Mutex<Tables>,
}

/// Trees, because a large hash table would stop every core that subscribes whenever it doubled.
#[derive(Default)]
struct Tables {
    /// By the pattern's hash.
    patterns: BTreeMap<u64, Admitted>,
    weights: BTreeMap<Account, u32>,
    /// The members of each queue group, by the hashes of its glob and of its pattern.
    queue_groups: BTreeMap<(u64, u64), u32>,
}

struct Admitted {
    subscriptions: u32,
    weight: u32,
    account: Account,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Account {
    Family(u64),
    /// The connection that first subscribed to the pattern.
    Connection(u64),
    AllConnections,
}

impl PatternQuota {
    /// Counts one subscription. A pattern that is already admitted costs nothing more.
    pub fn acquire(&self, pattern: &[u8], connection: u64) -> Result<(), Refusal> {
        let (glob, queue_group) = self.split(pattern);
        self.acquire_glob(glob, pattern, connection)?;
        if let Some(key @ (glob_hash, _)) = queue_group {
            let mut tables = self.lock();
            let groups = &mut tables.queue_groups;
            let alike = groups.range((glob_hash, 0)..=(glob_hash, u64::MAX));
            if !groups.contains_key(&key) && alike.count() >= QUEUE_GROUPS_PER_GLOB {
                drop(tables);
                self.release_glob(glob, pattern);
                return Err(Refusal::QueueGroups);
            }
            *groups.entry(key).or_default() += 1;
        }
        Ok(())
    }

    /// Undoes one [`acquire`](Self::acquire).
    pub fn release(&self, pattern: &[u8]) {
        let (glob, queue_group) = self.split(pattern);
        self.release_glob(glob, pattern);
        if let Some(key) = queue_group {
            let groups = &mut self.lock().queue_groups;
            match groups.remove(&key).expect("a release follows its acquire") - 1 {
                0 => {}
                left => _ = groups.insert(key, left),
            }
        }
    }

    /// The part of a pattern that is matched, and its key if it names a queue group.
    fn split<'a>(&self, pattern: &'a [u8]) -> (&'a [u8], Option<(u64, u64)>) {
        let Some(OptionPattern { glob, option }) = OptionPattern::of(pattern) else {
            return (pattern, None);
        };
        let key = (self.seed.hash_one(glob), self.seed.hash_one(pattern));
        (glob, (option == PatternOption::Group).then_some(key))
    }

    /// Each option pays for its glob anew, since it multiplies the work for a match.
    fn acquire_glob(&self, glob: &[u8], pattern: &[u8], connection: u64) -> Result<(), Refusal> {
        if is_plain(glob) {
            return Ok(());
        }
        let (family, weight) = self.classify(glob);
        let Tables {
            patterns, weights, ..
        } = &mut *self.lock();
        match patterns.entry(self.seed.hash_one(pattern)) {
            Entry::Occupied(mut known) => known.get_mut().subscriptions += 1,
            Entry::Vacant(new) => {
                let fits = |&(account, weight): &(Account, u32)| {
                    let mut accounts = account.and_above();
                    accounts.all(|it| weights.get(&it).unwrap_or(&0) + weight <= it.limit())
                };
                let is_searched =
                    subpatterns(glob).any(|it| it.place == Placement::Inner && !it.is_literal);
                let costly_weight = weight + u32::from(is_searched) * SEARCH_WEIGHT;
                let choices = [
                    (family, weight),
                    (Account::Connection(connection), costly_weight),
                ];
                let (account, weight) = choices
                    .into_iter()
                    .find(fits)
                    .ok_or(Refusal::CostlyPatterns)?;
                for charged in account.and_above() {
                    *weights.entry(charged).or_default() += weight;
                }
                new.insert(Admitted {
                    subscriptions: 1,
                    weight,
                    account,
                });
            }
        }
        Ok(())
    }

    fn release_glob(&self, glob: &[u8], pattern: &[u8]) {
        if is_plain(glob) {
            return;
        }
        let Tables {
            patterns, weights, ..
        } = &mut *self.lock();
        let Entry::Occupied(mut known) = patterns.entry(self.seed.hash_one(pattern)) else {
            unreachable!("a release follows its acquire");
        };
        known.get_mut().subscriptions -= 1;
        if known.get().subscriptions == 0 {
            let Admitted {
                weight, account, ..
            } = known.remove();
            for charged in account.and_above() {
                match weights.remove(&charged).expect("it was charged") - weight {
                    0 => {}
                    left => _ = weights.insert(charged, left),
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        let tables = self.lock();
        tables.weights.is_empty() && tables.queue_groups.is_empty()
    }

    fn classify(&self, pattern: &[u8]) -> (Account, u32) {
        let (mut texts, mut other_bytes) = (BTreeSet::new(), pattern.len());
        for key in keys(pattern).filter(|key| key.is_selective) {
            other_bytes -= key.bytes.len();
            // The order and the repetition of keys make no difference to the index.
            texts.insert((key.anchor == Anchor::Start(0), key.bytes));
        }
        let weight = 1 + other_bytes / WEIGHT_BYTES;
        (Account::Family(self.seed.hash_one(texts)), weight as u32)
    }

    fn lock(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().expect("a panic ends the process")
    }
}

impl Account {
    fn limit(self) -> u32 {
        match self {
            Self::Family(_) => FREE_PER_FAMILY,
            Self::Connection(_) => COSTLY_PER_CONNECTION,
            Self::AllConnections => COSTLY_IN_ALL,
        }
    }

    /// This account, and the one of which it is a part.
    fn and_above(self) -> impl Iterator<Item = Self> {
        let above = matches!(self, Self::Connection(_)).then_some(Self::AllConnections);
        [self].into_iter().chain(above)
    }
}

/// Whether it is only literal text and one star, or two around a selective key. Its keys then
/// determine it, so it needs no counting, and nobody else's patterns can get it refused.
fn is_plain(pattern: &[u8]) -> bool {
    let key_bytes = || {
        keys(pattern)
            .filter(|key| key.is_selective)
            .map(|key| key.bytes.len())
    };
    memchr::memchr3(b'?', b'[', b'\\', pattern).is_none()
        && match memchr::memchr_iter(b'*', pattern).count() {
            0 | 1 => true,
            2 => {
                !pattern.windows(2).any(|pair| pair == b"**")
                    && 2 + key_bytes().sum::<usize>() == pattern.len()
            }
            _ => false,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(quota: &PatternQuota, connection: u64, pattern: impl Fn(u32) -> String) -> usize {
        let is_admitted = |&n: &u32| quota.acquire(pattern(n).as_bytes(), connection).is_ok();
        (0..2000).filter(is_admitted).count()
    }

    #[test]
    fn ordinary_patterns_are_never_refused() {
        let quota = PatternQuota::default();
        let long = "a.rather.long.namespace.that.is.";
        for family in [
            "user:#:*",
            "user:#:?",
            "user:#:[a-c]*",
            "#*",
            "*#",
            "*:#:*",
            "org:*:room:#:*",
            "a:*:b:*:c:*:d:#:*",
            "eu-??:[a-c]:#:*",
            "*/[a-c]?/#/?*",
            "~#*",
            "?~#?",
            "a\\*#*",
        ] {
            let pattern = |n: u32| family.replace('#', &n.to_string()).replace('~', long);
            assert_eq!(admitted(&quota, 1, pattern), 2000, "{family}");
        }
    }

    #[test]
    fn patterns_that_the_index_cannot_tell_apart_are_limited() {
        let spell = |n: u32, between| {
            Vec::from_iter(format!("{n:04}").chars().map(String::from)).join(between)
        };
        let families: [&dyn Fn(u32) -> String; 6] = [
            &|n| format!("orders:*[X{n:05}]"),
            &|n| {
                String::from_iter((0..11).map(|bit| ["*ord", "*ers"][n as usize >> bit & 1]))
                    + "*ord*ers*"
            },
            &|n| format!("*{}*", spell(n, "*")),
            &|n| format!("?{}?", spell(n, "?")),
            &|n| {
                format!(
                    "?{}abc{}*",
                    "?".repeat(n as usize % 50),
                    "?".repeat(n as usize / 200)
                )
            },
            &|n| format!("{}*{n:04}*", "*abc".repeat(16)),
        ];
        for (number, family) in families.into_iter().enumerate() {
            let quota = PatternQuota::default();
            let distinct = (0..2000)
                .map(family)
                .filter(|p| quota.acquire(p.as_bytes(), 1).is_ok());
            let distinct = BTreeSet::from_iter(distinct);
            assert_eq!(distinct.len(), 4 + 128, "family {number}");
        }
    }

    #[test]
    fn a_long_or_slow_pattern_counts_several_times() {
        let long = |n| format!("*[{n:04}{}]", "x".repeat(4000));
        assert_eq!(admitted(&PatternQuota::default(), 1, long), 2);
        assert_eq!(
            admitted(&PatternQuota::default(), 1, |n| format!("*[X{n}]*")),
            4 + 16
        );
    }

    #[test]
    fn a_used_up_quota_still_admits_plain_and_known_patterns_and_comes_back() {
        let quota = PatternQuota::default();
        let pattern = |connection: u64, n: u32| format!("*[X{connection}.{n}]");
        let counts = [1, 2, 3, 4, 5].map(|id| admitted(&quota, id, |n| pattern(id, n)));
        assert_eq!(counts, [132, 128, 128, 128, 0]);
        for free in ["*", "news.*", "news.?", "*[X1.7]"] {
            assert_eq!(quota.acquire(free.as_bytes(), 5), Ok(()), "{free}");
            quota.release(free.as_bytes());
        }
        for (id, count) in (1..).zip(counts) {
            (0..count as u32).for_each(|n| quota.release(pattern(id, n).as_bytes()));
        }
        assert!(quota.is_empty());
    }
}
