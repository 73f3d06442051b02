//! Says which slices of a channel could be keys, so that only those are hashed.
//!
//! Keys with the same anchor and length share one probe. A hundred thousand patterns like
//! `user:42:*` need five, and as each remembers that its keys end in `:`, about one gets hashed.

use std::mem;

use super::byte_set::ByteSet;
use super::key::{Anchor, Key};

/// A summary of a multiset of keys.
///
/// The byte sets only grow while their probe lives. A stale member costs a hash, never a match.
#[derive(Default)]
pub(super) struct Probes {
    anchored: Box<[Probe]>,
    floating: Box<[Probe]>,
    floating_first_bytes: ByteSet,
}

pub(super) struct Probe {
    anchor: Anchor,
    len: u32,
    key_count: u32,
    /// The [`telling_byte`] of each key.
    telling_bytes: ByteSet,
}

impl Probes {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.anchored.is_empty() && self.floating.is_empty()
    }

    pub fn add(&mut self, key: &Key) {
        if key.anchor == Anchor::Floating {
            self.floating_first_bytes.insert(key.bytes[0]);
        }
        let (probes, found) = self.locate(key);
        let index = found.unwrap_or_else(|| {
            // Most lists stay at one or two probes, so doubling would mostly buy empty space.
            let mut longer = mem::take(probes).into_vec();
            longer.reserve_exact(1);
            longer.push(Probe {
                anchor: key.anchor,
                len: key.bytes.len() as u32,
                key_count: 0,
                telling_bytes: ByteSet::default(),
            });
            *probes = longer.into();
            probes.len() - 1
        });
        let probe = &mut probes[index];
        probe.key_count += 1;
        probe
            .telling_bytes
            .insert(telling_byte(key.anchor, &key.bytes));
    }

    /// Undoes one [`add`](Self::add) of `key`.
    pub fn remove(&mut self, key: &Key) {
        let (probes, found) = self.locate(key);
        let index = found.expect("an added key has a probe");
        probes[index].key_count -= 1;
        if probes[index].key_count == 0 {
            let mut shorter = mem::take(probes).into_vec();
            shorter.swap_remove(index);
            *probes = shorter.into();
            if self.floating.is_empty() {
                self.floating_first_bytes = ByteSet::default();
            }
        }
    }

    /// Visits every slice of `channel` that is one of the keys, and some that are not.
    #[inline]
    pub fn for_each_slice(&self, channel: &[u8], mut visit: impl FnMut(Anchor, &[u8])) {
        for probe in &self.anchored {
            if let Some(slice) = probe.slice(channel) {
                visit(probe.anchor, slice);
            }
        }
        if self.floating.is_empty() {
            return;
        }
        for (start, &byte) in channel.iter().enumerate() {
            if self.floating_first_bytes.contains(byte) {
                for probe in &self.floating {
                    if let Some(slice) = probe.slice(&channel[start..]) {
                        visit(Anchor::Floating, slice);
                    }
                }
            }
        }
    }

    /// The list in which `key` belongs, and the index of its probe there if it has one.
    fn locate(&mut self, key: &Key) -> (&mut Box<[Probe]>, Option<usize>) {
        let probes = match key.anchor {
            Anchor::Start(_) | Anchor::End(_) => &mut self.anchored,
            Anchor::Floating => &mut self.floating,
        };
        let serves_key =
            |probe: &Probe| probe.anchor == key.anchor && probe.len as usize == key.bytes.len();
        let index = probes.iter().position(serves_key);
        (probes, index)
    }
}

impl Probe {
    /// The slice of `text` that could be one of the keys. A floating probe looks at the front.
    #[inline]
    fn slice<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let start = match self.anchor {
            Anchor::Start(offset) => offset,
            Anchor::End(distance) => text.len().checked_sub(distance)?,
            Anchor::Floating => 0,
        };
        let slice = text.get(start..start + self.len as usize)?;
        let byte = telling_byte(self.anchor, slice);
        self.telling_bytes.contains(byte).then_some(slice)
    }
}

/// The byte of a key furthest from its anchor. It tends to be a delimiter, which a slice of the
/// wrong length lacks.
#[inline]
fn telling_byte(anchor: Anchor, key: &[u8]) -> u8 {
    match anchor {
        Anchor::Start(_) | Anchor::Floating => key[key.len() - 1],
        Anchor::End(_) => key[0],
    }
}
