//! Reads Redis's glob language: a pattern is subpatterns between stars, and a subpattern is atoms
//! that each match one byte.
//!
//! Every byte string is a valid pattern. Reading borrows the source and never allocates, so the
//! source is all that a glob has to store.

use std::iter;

use super::byte_set::ByteSet;

/// What one byte of a text must be.
#[derive(Clone, Copy)]
pub(super) enum Atom {
    Byte(u8),
    OneOf(ByteSet),
}

/// Where in a text a subpattern must match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Placement {
    /// The pattern has no star.
    Whole,
    /// Before the first star.
    Head,
    /// Between two stars.
    Inner,
    /// After the last star.
    Tail,
}

/// A stretch of a pattern without a star, which therefore matches a fixed number of bytes.
#[derive(Clone, Copy)]
pub(super) struct Subpattern<'a> {
    pub source: &'a [u8],
    pub place: Placement,
    /// How many bytes of text it matches.
    pub width: usize,
    /// Whether `source` matches itself and nothing else.
    pub is_literal: bool,
}

impl<'a> Subpattern<'a> {
    #[inline]
    pub fn atoms(self) -> impl Iterator<Item = Atom> + use<'a> {
        let mut source = self.source;
        iter::from_fn(move || take_atom(&mut source))
    }
}

/// Whether `byte` means something other than itself outside a class.
#[inline]
pub(super) fn is_special(byte: u8) -> bool {
    matches!(byte, b'*' | b'?' | b'[' | b'\\')
}

/// The subpatterns of `pattern` from left to right, empty ones included.
#[inline]
pub(super) fn subpatterns(pattern: &[u8]) -> impl Iterator<Item = Subpattern<'_>> {
    let mut unread = Some(pattern);
    iter::from_fn(move || {
        let source = unread?;
        let literal_len = source.iter().take_while(|&&byte| !is_special(byte)).count();
        let mut rest = &source[literal_len..];
        let mut width = literal_len;
        while take_atom(&mut rest).is_some() {
            width += 1;
        }
        unread = rest.strip_prefix(b"*");
        let follows_star = source.len() < pattern.len();
        Some(Subpattern {
            source: &source[..source.len() - rest.len()],
            place: match (follows_star, unread.is_some()) {
                (false, false) => Placement::Whole,
                (false, true) => Placement::Head,
                (true, true) => Placement::Inner,
                (true, false) => Placement::Tail,
            },
            width,
            is_literal: width == literal_len,
        })
    })
}

/// Where each `[]` starts that is a class, and not escaped or the end of another class.
pub(super) fn empty_classes(pattern: &[u8]) -> impl Iterator<Item = usize> {
    let mut rest = pattern;
    let starts = iter::from_fn(move || {
        let start = pattern.len() - rest.len();
        if take_atom(&mut rest).is_none() {
            rest = rest.strip_prefix(b"*")?;
        }
        Some(start)
    });
    starts.filter(|&start| pattern[start..].starts_with(b"[]"))
}

/// Takes one atom off the front of `source`, unless a star or the end comes first.
#[inline]
fn take_atom(source: &mut &[u8]) -> Option<Atom> {
    let (atom, rest) = match *source {
        [] | [b'*', ..] => return None,
        [b'?', rest @ ..] => (Atom::OneOf(ByteSet::ALL), rest),
        [b'[', b'^', rest @ ..] => {
            let (members, rest) = split_class(rest);
            (Atom::OneOf(!members), rest)
        }
        [b'[', rest @ ..] => {
            let (members, rest) = split_class(rest);
            (Atom::OneOf(members), rest)
        }
        // A final backslash has nothing to escape and stands for itself.
        [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (Atom::Byte(*byte), rest),
    };
    *source = rest;
    Some(atom)
}

/// Returns the members of the class whose body starts `source`, and what follows the class.
///
/// The order of the arms is the grammar: `[]a]` is an empty class followed by `a]`, an escaped
/// byte starts no range, `]` may end one, and the end of the pattern closes a class.
fn split_class(mut source: &[u8]) -> (ByteSet, &[u8]) {
    let mut members = ByteSet::default();
    loop {
        source = match source {
            [] => return (members, source),
            [b']', rest @ ..] => return (members, rest),
            [b'\\', byte, rest @ ..] => {
                members.insert(*byte);
                rest
            }
            [from, b'-', to, rest @ ..] => {
                insert_signed_range(&mut members, *from, *to);
                rest
            }
            [byte, rest @ ..] => {
                members.insert(*byte);
                rest
            }
        };
    }
}

/// Redis orders the ends of a range as signed bytes, so `[a-\xff]` runs from -1 through 0 to `a`.
fn insert_signed_range(members: &mut ByteSet, from: u8, to: u8) {
    let (low, high) = (from.min(to), from.max(to));
    if low.is_ascii() == high.is_ascii() {
        members.insert_range(low, high);
    } else {
        members.insert_range(0, low);
        members.insert_range(high, u8::MAX);
    }
}
