//! Describes the machine, and confines the server and the load to their CPUs.

use std::fs;

use anyhow::{Result, bail};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::column::Column;

const THIS_THREAD: Pid = Pid::from_raw(0);

#[derive(Clone, Copy)]
pub enum Side {
    Server,
    Load,
}

/// The two CPUs that the comparison runs on: the server's, and then the load's.
pub struct Cpus([usize; 2]);

impl Cpus {
    /// Takes the first CPU allowed, and the next that is not a sibling thread of it, if any is.
    pub fn choose() -> Result<Self> {
        let allowed = allowed_cpus()?;
        let [first, second, ..] = allowed[..] else {
            bail!("the comparison needs two CPUs");
        };
        let siblings = |cpu| {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            fs::read_to_string(path).ok()
        };
        let elsewhere = allowed
            .iter()
            .find(|&&cpu| siblings(cpu) != siblings(first));
        Ok(Self([first, *elsewhere.unwrap_or(&second)]))
    }

    /// Confines the calling thread, and so the threads and processes that it starts from now on.
    pub fn confine(&self, side: Side, column: Column) -> Result<()> {
        let mut set = CpuSet::new();
        match column {
            Column::A => set.set(self.0[side as usize])?,
            Column::B => self.0.iter().try_for_each(|&cpu| set.set(cpu))?,
        }
        Ok(sched_setaffinity(THIS_THREAD, &set)?)
    }
}

fn allowed_cpus() -> Result<Vec<usize>> {
    let set = sched_getaffinity(THIS_THREAD)?;
    Ok(Vec::from_iter(
        (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)),
    ))
}

/// Describes the machine, as in `AMD EPYC, 2 CPUs, 7.8 GiB, Linux 6.8.0`. The count of CPUs is
/// right only before [`Cpus::confine`].
pub fn describe() -> Result<String> {
    let processor = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let memory_kib = field("/proc/meminfo", "MemTotal")
        .and_then(|text| text.trim_end_matches(" kB").parse::<f64>().ok());
    let memory = memory_kib.map_or(String::new(), |kib| {
        format!(", {:.1} GiB", kib / 1024.0 / 1024.0)
    });
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let (cpus, kernel) = (allowed_cpus()?.len(), kernel.trim());
    Ok(format!("{processor}, {cpus} CPUs{memory}, Linux {kernel}"))
}

fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().into())
}
