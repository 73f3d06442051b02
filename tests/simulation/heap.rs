//! Counts what the engines allocate, and not what the rig or the wires do.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static IS_COUNTING: Cell<bool> = const { Cell::new(false) };
    static BYTES: Cell<isize> = const { Cell::new(0) };
    static PEAK_BYTES: Cell<isize> = const { Cell::new(0) };
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

fn count(added_bytes: usize, freed_bytes: usize) {
    if IS_COUNTING.get() {
        BYTES.set(BYTES.get() + added_bytes.cast_signed() - freed_bytes.cast_signed());
        PEAK_BYTES.set(PEAK_BYTES.get().max(BYTES.get()));
    }
}

// SAFETY: every call is passed on unchanged, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size, layout.size());
        // SAFETY: the caller's promises are the same.
        unsafe { System.realloc(block, layout, new_size) }
    }
}

/// Restores the setting before it when it is dropped.
pub struct Scope(bool);

pub fn counting(is_counting: bool) -> Scope {
    Scope(IS_COUNTING.replace(is_counting))
}

impl Drop for Scope {
    fn drop(&mut self) {
        IS_COUNTING.set(self.0);
    }
}

/// Makes the present the zero of [`peak_bytes`].
pub fn reset() {
    BYTES.set(0);
    PEAK_BYTES.set(0);
}

pub fn peak_bytes() -> usize {
    PEAK_BYTES.get().cast_unsigned()
}
