//! Makes glibc's allocator give memory back after a burst. Left alone it does so only at the
//! top of a heap, which one long-lived allocation can pin.

#![allow(unsafe_code)]

use std::time::Duration;
use std::{io, thread};

const TRIM_PERIOD: Duration = Duration::from_secs(2);

/// Call before the cores start.
pub fn keep_returning_memory() -> io::Result<()> {
    // A chunk in a fast bin keeps a thread's heap from shrinking, and `malloc_trim`
    // then merges the free space into that heap's top, which it never trims.
    // SAFETY: the call takes no pointer.
    unsafe { libc::mallopt(libc::M_MXFAST, 0) };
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
