//! Moves cache lines between cores in bulk. A line that another core has costs 50 to 150 ns when
//! it is waited for, and about 1 ns among many that are asked for together.

use std::hint::black_box;
use std::mem::MaybeUninit;

use crate::resp::Span;

/// Loads both ends of each span. The hardware fetches the middle of a long one by itself.
#[inline]
pub fn for_reading(bytes: &[u8], spans: impl Iterator<Item = Span>) {
    let ends = spans.map(|span| bytes[span.start] ^ bytes[span.end - 1]);
    black_box(ends.fold(0, |all, ends| all ^ ends));
}

/// Takes over the memory of a list's spare capacity, which other cores may have read last.
#[inline]
pub fn for_writing<T: Copy>(list: &mut Vec<T>) {
    list.spare_capacity_mut().fill(MaybeUninit::zeroed());
}
