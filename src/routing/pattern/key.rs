//! Derives the keys under which a pattern can be indexed.
//!
//! A key is a run of literal bytes that every channel matching the pattern must contain, together
//! with where it must be. `org:*:room:??:42` has the keys `org:` at the start, `:room:` eleven
//! bytes before the end, and `:42` three bytes before the end.

use std::borrow::Cow;
use std::iter;

use super::glob_syntax::{Atom, Placement, Subpattern, subpatterns};

/// Longer runs become several keys. This bounds the bytes hashed by one probe, and the number of
/// lengths to try at one place in a channel.
const MAX_KEY_LEN: usize = 32;

/// Each floating key can cost a pass over the channel, so one pattern gets only this many.
const MAX_FLOATING_KEYS: usize = 16;

/// Each distance from a channel's end costs every lookup a probe. So a key that has wildcards
/// between it and that end is anchored only this far away, and floats otherwise.
const MAX_ANCHOR_DISTANCE: usize = 32;

/// Between wildcards, a shorter run occurs in too many channels to tell patterns apart.
const LEAST_SELECTIVE_LEN: usize = 3;

/// Where in a channel a key's first byte lies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Anchor {
    /// This many bytes after the channel's start.
    Start(usize),
    /// This many bytes before the channel's end.
    End(usize),
    /// Anywhere.
    Floating,
}

pub(super) struct Key<'a> {
    pub anchor: Anchor,
    /// Never empty.
    pub bytes: Cow<'a, [u8]>,
    /// Whether its run is long, or at the very start or end of the pattern.
    pub is_selective: bool,
}

/// The keys of `pattern`. Its ends come first, because they are mostly found without a scan.
pub(super) fn keys(pattern: &[u8]) -> impl Iterator<Item = Key<'_>> {
    let ends = subpatterns(pattern).filter(|subpattern| subpattern.place != Placement::Inner);
    let inner = subpatterns(pattern).filter(|subpattern| subpattern.place == Placement::Inner);
    let mut floating_keys = 0;
    ends.chain(inner).flat_map(segment_keys).filter(move |key| {
        floating_keys += usize::from(key.anchor == Anchor::Floating);
        key.anchor != Anchor::Floating || floating_keys <= MAX_FLOATING_KEYS
    })
}

fn segment_keys(subpattern: Subpattern<'_>) -> impl Iterator<Item = Key<'_>> {
    let mut chunks = subpattern.source.chunks(MAX_KEY_LEN).enumerate();
    let mut literals = subpattern.atoms().map(literal).enumerate();
    let (mut run_start, mut run_end) = (0, 0);
    iter::from_fn(
        #[inline(always)]
        move || {
            let (offset, bytes) = if subpattern.is_literal {
                let (index, chunk) = chunks.next()?;
                (index * MAX_KEY_LEN, Cow::Borrowed(chunk))
            } else {
                let (offset, first) = literals.find_map(|(offset, byte)| Some((offset, byte?)))?;
                let run = iter::once(first).chain(literals.by_ref().map_while(|(_, byte)| byte));
                (offset, run.take(MAX_KEY_LEN).collect())
            };
            if offset != run_end {
                run_start = offset;
            }
            run_end = offset + bytes.len();
            let (anchor, distance) = match subpattern.place {
                Placement::Whole | Placement::Head => (Anchor::Start(offset), run_start),
                Placement::Inner => (Anchor::Floating, usize::MAX),
                Placement::Tail => (
                    Anchor::End(subpattern.width - offset),
                    subpattern.width - run_end,
                ),
            };
            let is_near = subpattern.is_literal || distance <= MAX_ANCHOR_DISTANCE;
            Some(Key {
                anchor: if is_near { anchor } else { Anchor::Floating },
                bytes,
                is_selective: distance == 0 || run_end - run_start >= LEAST_SELECTIVE_LEN,
            })
        },
    )
}

/// The one byte that `atom` accepts, if there is only one: `[*]` is a common way to escape.
#[inline]
fn literal(atom: Atom) -> Option<u8> {
    match atom {
        Atom::Byte(byte) => Some(byte),
        Atom::OneOf(members) => members.sole_member(),
    }
}
