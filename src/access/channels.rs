//! The channels that a user may publish and subscribe to.
//!
//! Each rule is filed under the hash of its literal start or end, so a check tries only the rules
//! that begin or end like the channel. Unlike a `PatternIndex`, the table needs no scratch space,
//! so it is built once, off the data path, and read by all cores.

use std::hash::Hasher;

use hashbrown::HashTable;
use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use crate::ids::Kind;
use crate::resp::Span;
use crate::routing::{Glob, OptionPattern, same_name};

/// What a user has before any channel rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DefaultChannels {
    #[default]
    None,
    All,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Channels {
    All,
    Only(ChannelRules),
}

impl Channels {
    /// As in Redis, a pattern is allowed only by a rule with the very same text. Of one with an
    /// option only the glob counts, and as a channel if it has no wildcard.
    pub fn allow(&self, kind: Kind, name: &[u8]) -> bool {
        let option = (kind == Kind::Pattern).then(|| OptionPattern::parse(name));
        let (kind, name) = match option {
            Some(Ok(Some(it))) if it.is_literal() => (Kind::Channel, it.glob),
            Some(Ok(Some(it))) => (kind, it.glob),
            // PSUBSCRIBE refuses it, with an error that says more.
            Some(Err(_)) => return true,
            _ => (kind, name),
        };
        match (self, kind) {
            (Self::All, _) => true,
            (Self::Only(rules), Kind::Pattern) => {
                str::from_utf8(name).is_ok_and(|name| rules.patterns.contains(name))
            }
            (Self::Only(rules), _) => rules.find(name).is_some(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ChannelRules {
    patterns: IndexSet<String>,
    /// Each rule is stored under the hash of its affix.
    rules: HashTable<(u64, Rule)>,
    /// Every affix that some rule has.
    affixes: Vec<Affix>,
}

#[derive(Clone, Debug)]
enum Rule {
    Literal(SmallVec<[u8; 24]>),
    Glob(Glob),
}

/// The literal part, with its length, that a rule and all of its channels have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Affix {
    Whole,
    Start(usize),
    End(usize),
}

impl ChannelRules {
    pub(super) fn new(patterns: IndexSet<String>) -> Self {
        let (mut rules, mut affixes) = (HashTable::new(), IndexSet::new());
        let mut rules_per_hash = FxHashMap::<u64, usize>::default();
        for pattern in patterns.iter().map(String::as_bytes) {
            let candidates = Affix::all_of(pattern).into_iter();
            let (affix, hash) = candidates
                .filter_map(|affix| Some((affix, affix.hash_in(pattern)?)))
                .min_by_key(|(_, hash)| rules_per_hash.get(hash))
                .expect("every pattern has an affix");
            let rule = match affix {
                Affix::Whole => Rule::Literal(pattern.into()),
                Affix::Start(_) | Affix::End(_) => Rule::Glob(Glob::new(pattern)),
            };
            rules.insert_unique(hash, (hash, rule), |&(hash, _)| hash);
            affixes.insert(affix);
            *rules_per_hash.entry(hash).or_default() += 1;
        }
        Self {
            patterns,
            rules,
            affixes: affixes.into_iter().collect(),
        }
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &String> {
        self.patterns.iter()
    }

    /// Checks one publish after another in the same input. Each is likely to have the channel
    /// of the one before, or at least its rule.
    #[inline(always)]
    pub fn checker(&self) -> impl FnMut(&[u8], Span) -> bool {
        let mut latest: Option<(Span, &Rule)> = None;
        #[inline(always)]
        move |input, span| {
            let channel = span.of(input);
            let likely = latest.filter(|(previous, rule)| {
                same_name(previous.of(input), channel) || rule.matches(channel)
            });
            let rule = likely.map(|(_, rule)| rule).or_else(|| self.find(channel));
            latest = rule.map(|rule| (span, rule));
            latest.is_some()
        }
    }

    #[inline]
    fn find(&self, channel: &[u8]) -> Option<&Rule> {
        self.affixes.iter().find_map(|affix| {
            let hash = affix.hash_in(channel)?;
            let allows = |(filed, rule): &(u64, Rule)| *filed == hash && rule.matches(channel);
            self.rules.find(hash, allows).map(|(_, rule)| rule)
        })
    }
}

impl PartialEq for ChannelRules {
    fn eq(&self, other: &Self) -> bool {
        self.patterns.as_slice() == other.patterns.as_slice()
    }
}

impl Eq for ChannelRules {}

impl Rule {
    #[inline(always)]
    fn matches(&self, channel: &[u8]) -> bool {
        match self {
            Self::Literal(name) => same_name(name, channel),
            Self::Glob(glob) => glob.matches(channel),
        }
    }
}

impl Affix {
    fn all_of(pattern: &[u8]) -> Vec<Self> {
        let is_special = |byte: &u8| b"*?[\\".contains(byte);
        let Some(start) = pattern.iter().position(is_special) else {
            return vec![Self::Whole];
        };
        // A class that is left open runs to the end of the pattern.
        let end = pattern.iter().rev().position(is_special);
        match (start, end.filter(|_| !pattern.contains(&b'['))) {
            (_, None | Some(0)) => vec![Self::Start(start)],
            (0, Some(end)) => vec![Self::End(end)],
            (_, Some(end)) => vec![Self::Start(start), Self::End(end)],
        }
    }

    /// Only the operator adds to the table, so the hash need not withstand chosen names.
    #[inline(always)]
    fn hash_in(self, name: &[u8]) -> Option<u64> {
        let mut hasher = FxHasher::default();
        hasher.write(match self {
            Self::Whole => name,
            Self::Start(bytes) => name.get(..bytes)?,
            Self::End(bytes) => &name[name.len().checked_sub(bytes)?..],
        });
        Some(hasher.finish())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_table_agrees_with_trying_every_rule(
            patterns in vec(r"[aabb*?\[\]^\\-]{0,5}", 0..12),
            channels in vec(r"[ab\]\\]{0,4}", 0..60),
        ) {
            let rules = ChannelRules::new(patterns.iter().cloned().collect());
            let (input, mut checker, mut end) = (channels.concat(), rules.checker(), 0);
            for channel in channels.iter().map(String::as_bytes) {
                let expected = patterns.iter().any(|p| Glob::new(p.as_bytes()).matches(channel));
                let span = Span::new(end, end + channel.len());
                end = span.end;
                prop_assert_eq!(rules.find(channel).is_some(), expected);
                prop_assert_eq!(checker(input.as_bytes(), span), expected);
            }
        }
    }
}
