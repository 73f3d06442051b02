//! The real machine's clocks, memory and CPUs, from system calls, /proc and the cgroup files.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, mem};

use rustix::process::{Resource, Signal, getpid, getrlimit, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::server::{Host, ProcessUsage};

/// Reading /proc takes a core as long as thousands of messages do, so a reading is kept this long.
const MEMORY_READING_LIFE: Duration = Duration::from_millis(100);

pub struct Linux {
    started: Instant,
    status: Mutex<Option<(Instant, String)>>,
}

impl Linux {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            status: Mutex::default(),
        }
    }
}

impl Host for Linux {
    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    fn request_stop(&self) {
        kill_process(getpid(), Signal::TERM).expect("a process may signal itself");
    }

    fn unix_time(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn usage(&self) -> ProcessUsage {
        let mut reading = self.status.lock().expect("a panic ends the process");
        reading.take_if(|(read_at, _)| read_at.elapsed() > MEMORY_READING_LIFE);
        let read = || fs::read_to_string("/proc/self/status").unwrap_or_default();
        let (_, status) = reading.get_or_insert_with(|| (Instant::now(), read()));
        let bytes = |field| {
            let mut words = status.split_whitespace().skip_while(|&word| word != field);
            words
                .nth(1)
                .and_then(|kib| kib.parse::<u64>().ok())
                .unwrap_or(0)
                << 10
        };
        let [user_time, system_time] = cpu_times();
        ProcessUsage {
            anonymous_bytes: bytes("RssAnon:"),
            resident_bytes: bytes("VmRSS:"),
            peak_resident_bytes: bytes("VmHWM:"),
            user_time,
            system_time,
        }
    }

    fn operating_system(&self) -> String {
        let uname = rustix::system::uname();
        [uname.sysname(), uname.release(), uname.machine()]
            .map(|part| part.to_string_lossy())
            .join(" ")
    }
}

/// The process's user and system time. rustix has no `getrusage`.
#[allow(unsafe_code)]
fn cpu_times() -> [Duration; 2] {
    // SAFETY: the structure is all integers.
    let mut used: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: the call writes one such structure, which outlives it.
    unsafe { libc::getrusage(libc::RUSAGE_SELF, &mut used) };
    [used.ru_utime, used.ru_stime].map(|t| Duration::new(t.tv_sec as u64, t.tv_usec as u32 * 1000))
}

/// Honours `taskset` and cpusets, which glommio's own placements do not.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mask = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU)
        .filter(|&cpu| mask.is_set(cpu))
        .collect())
}

pub fn pin_thread(cpu: usize) -> io::Result<()> {
    let mut mask = CpuSet::new();
    mask.set(cpu);
    sched_setaffinity(None, &mask).map_err(|error| {
        io::Error::other(format!(
            "a thread cannot be pinned ({error}), so give --pin-shards no"
        ))
    })
}

/// The machine's memory, or less if the process's limits or a cgroup above it say so.
pub fn memory_bytes() -> usize {
    let machine = rustix::system::sysinfo();
    let machine_bytes = machine.totalram as usize * machine.mem_unit as usize;
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    [Resource::Data, Resource::As]
        .into_iter()
        .filter_map(|resource| getrlimit(resource).current?.try_into().ok())
        .chain(cgroup_limit(&cgroups, Path::new("/sys/fs/cgroup")))
        .fold(machine_bytes, usize::min)
}

fn cgroup_limit(cgroups: &str, mount: &Path) -> Option<usize> {
    let files = cgroups.lines().flat_map(|line| {
        let (root, path, files): (_, _, &[_]) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("", path, &["memory.max", "memory.high"]),
            [_, "memory", path] => ("memory", path, &["memory.limit_in_bytes"]),
            _ => ("", "", &[]),
        };
        files.iter().map(move |file| (mount.join(root), path, file))
    });
    let files = files.flat_map(|(root, path, file)| {
        Path::new(path.trim_start_matches('/'))
            .ancestors()
            .map(move |group| root.join(group).join(file))
    });
    files
        .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_any_enclosing_cgroup_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("system.slice/memory.max", "4096\n"),
            ("system.slice/corecast.service/memory.max", "max\n"),
            ("system.slice/throttled.service/memory.high", "3072\n"),
            ("memory/box/memory.limit_in_bytes", "2048\n"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        let limit = |cgroups| cgroup_limit(cgroups, mount.path());
        assert_eq!(limit("0::/system.slice/corecast.service\n"), Some(4096));
        assert_eq!(limit("0::/system.slice/throttled.service\n"), Some(3072));
        assert_eq!(limit("5:cpu:/other\n4:memory:/box\n"), Some(2048));
        assert_eq!(limit("0::/\n"), None);
    }
}
