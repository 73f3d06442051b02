//! Matches a channel name against one pattern in Redis's glob language.
//!
//! The subpatterns between stars have fixed widths, so the leftmost match of each leaves the most
//! room for the rest. Matching is therefore one pass from left to right that never backtracks.

use std::sync::Arc;

use super::glob_syntax::{Placement, is_special, subpatterns};
use crate::routing::same_name;

/// What fits in a glob of 24 bytes. An inline pattern saves a lookup one cache miss.
pub(super) const INLINE_BYTES: usize = 21;

/// A pattern as PSUBSCRIBE and PUBSUB CHANNELS read it: `*`, `?`, `[a-c]`, `[^a]` and `\`.
///
/// ```
/// use corecast::routing::Glob;
///
/// let glob = Glob::new(b"user:[0-9]*:login");
/// assert!(glob.matches(b"user:42:login"));
/// assert!(!glob.matches(b"user:root:login"));
/// ```
#[derive(Clone, Debug)]
pub struct Glob(Source);

/// Each variant has the form, because a field beside the enum would take a whole word.
#[derive(Clone, Debug)]
enum Source {
    Inline(Form, u8, [u8; INLINE_BYTES]),
    Heap(Form, Arc<[u8]>),
}

/// The commonest patterns are recognised once, and then need only a comparison.
#[derive(Clone, Copy, Debug)]
enum Form {
    /// Literal bytes, then a star.
    Prefix,
    /// A star, then literal bytes.
    Suffix,
    General,
}

impl Glob {
    /// Compiles `pattern`. Every byte string is a valid one.
    pub fn new(pattern: &[u8]) -> Self {
        let is_literal = |bytes: &[u8]| !bytes.is_empty() && !bytes.iter().copied().any(is_special);
        let form = match pattern {
            [prefix @ .., b'*'] if is_literal(prefix) => Form::Prefix,
            [b'*', suffix @ ..] if is_literal(suffix) => Form::Suffix,
            _ => Form::General,
        };
        let mut inline = [0; INLINE_BYTES];
        match inline.get_mut(..pattern.len()) {
            Some(used) => used.copy_from_slice(pattern),
            None => return Self(Source::Heap(form, pattern.into())),
        }
        Self(Source::Inline(form, pattern.len() as u8, inline))
    }

    /// Whether the pattern matches all of `text`.
    #[inline(always)]
    pub fn matches(&self, text: &[u8]) -> bool {
        let source = self.source();
        let (Source::Inline(form, ..) | Source::Heap(form, _)) = self.0;
        match form {
            Form::Prefix => {
                let prefix = &source[..source.len() - 1];
                text.get(..prefix.len())
                    .is_some_and(|start| same_name(start, prefix))
            }
            Form::Suffix => text.ends_with(&source[1..]),
            Form::General => matches_segments(source, text),
        }
    }

    /// Admits what `pattern` matches, or everything if there is none.
    pub fn filter(pattern: Option<&[u8]>) -> impl Fn(&[u8]) -> bool + use<> {
        let glob = pattern.map(Self::new);
        move |text| glob.as_ref().is_none_or(|glob| glob.matches(text))
    }

    #[inline]
    pub(super) fn source(&self) -> &[u8] {
        match &self.0 {
            Source::Inline(_, len, bytes) => &bytes[..usize::from(*len)],
            Source::Heap(_, bytes) => bytes,
        }
    }
}

fn matches_segments(pattern: &[u8], mut text: &[u8]) -> bool {
    // In Redis not even `*` matches the empty text.
    if text.is_empty() {
        return pattern.is_empty();
    }
    for subpattern in subpatterns(pattern) {
        let start = match subpattern.place {
            Placement::Whole => return subpattern.width == text.len() && subpattern.begins(text),
            Placement::Head => subpattern.begins(text).then_some(0),
            Placement::Inner => subpattern.find(text),
            Placement::Tail => return subpattern.ends(text),
        };
        let Some(start) = start else { break };
        text = &text[start + subpattern.width..];
    }
    false
}
