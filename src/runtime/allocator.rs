//! Makes glibc's allocator give memory back after a burst, and not during one. Left alone it
//! does so only at the top of a heap, which one long-lived allocation can pin, and there so
//! eagerly that each large message is read into fresh pages.

#![allow(unsafe_code)]

use std::time::Duration;
use std::{io, thread};

const TRIM_PERIOD: Duration = Duration::from_secs(2);
const OPTIONS: [(libc::c_int, libc::c_int); 3] = [
    // A chunk in a fast bin keeps a thread's heap from shrinking, and `malloc_trim`
    // then merges the free space into that heap's top, which it never trims.
    (libc::M_MXFAST, 0),
    (libc::M_TRIM_THRESHOLD, 16 << 20),
    // The largest threshold that glibc accepts.
    (libc::M_MMAP_THRESHOLD, 32 << 20),
];

/// Call before the cores start.
pub fn keep_returning_memory() -> io::Result<()> {
    for (option, value) in OPTIONS {
        // SAFETY: the call takes no pointer.
        unsafe { libc::mallopt(option, value) };
    }
    let trim = || loop {
        thread::sleep(TRIM_PERIOD);
        // SAFETY: the call takes no pointer, and locks the allocator as any allocation does.
        unsafe { libc::malloc_trim(0) };
    };
    thread::Builder::new()
        .name("trim".into())
        .spawn(trim)
        .map(drop)
}
