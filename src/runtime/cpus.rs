//! The CPUs to which cores may be pinned.

use std::io;

use rustix::thread::{CpuSet, sched_getaffinity};

/// Honours `taskset` and cpusets, which glommio's own placements do not.
pub fn allowed() -> io::Result<Vec<usize>> {
    let mask = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU)
        .filter(|&cpu| mask.is_set(cpu))
        .collect())
}
