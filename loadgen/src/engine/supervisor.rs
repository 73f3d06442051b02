//! Supervises a run from the calling thread: reports progress, measures the server's CPU use,
//! probes a stuck window, and decides when the drain is over. The thread mostly sleeps.

use std::thread::sleep;
use std::time::Duration;

use super::clock::nanoseconds;
use super::plan::Plan;
use super::shared::Shared;
use crate::cpu::CpuMeter;

const TICK: Duration = Duration::from_millis(100);
const DRAIN_TICK: Duration = Duration::from_millis(5);
/// How long to go on listening after the last expected delivery, for unexpected ones.
const LINGER: Duration = Duration::from_millis(50);

/// The totals so far, warm-up included.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub elapsed: Duration,
    pub published: u64,
    pub delivered: u64,
}

/// Returns once the workers may stop, with the cores that the server used during the measurement.
pub fn supervise(
    plan: &Plan,
    shared: &Shared,
    server_pids: &[i32],
    mut on_progress: impl FnMut(Progress),
) -> Option<f64> {
    watch_until(plan.warmup_end_ns, shared, &mut on_progress);
    let server_cpu = CpuMeter::of_processes(server_pids).ok();
    watch_until(plan.end_ns, shared, &mut on_progress);
    let server_cores = server_cpu.and_then(|meter| meter.cores());
    drain(shared, nanoseconds(plan.workload.drain_timeout));
    server_cores
}

fn watch_until(deadline_ns: u64, shared: &Shared, on_progress: &mut impl FnMut(Progress)) {
    while let Some(left_ns) = deadline_ns.checked_sub(shared.clock.now_ns())
        && shared.halt_reason().is_none()
    {
        let now_ns = tick(shared, TICK.min(Duration::from_nanos(left_ns)));
        on_progress(Progress {
            elapsed: Duration::from_nanos(now_ns),
            published: shared.window.admitted(),
            delivered: shared.delivered(),
        });
    }
}

/// Waits until all that was published has been delivered, or nothing has been for `timeout_ns`.
fn drain(shared: &Shared, timeout_ns: u64) {
    let mut delivered = shared.delivered();
    let mut last_change_ns = shared.clock.now_ns();
    while shared.has_open_subscribers() {
        let now_ns = tick(shared, DRAIN_TICK);
        let delivered_before = std::mem::replace(&mut delivered, shared.delivered());
        match shared.expected_deliveries() {
            Some(expected) if delivered >= expected => return sleep(LINGER),
            None if shared.halt_reason().is_none() => last_change_ns = now_ns,
            _ if delivered > delivered_before => last_change_ns = now_ns,
            _ if now_ns - last_change_ns >= timeout_ns => return,
            _ => {}
        }
    }
}

/// Sleeps, lets a probe through a stuck window, and returns the time.
fn tick(shared: &Shared, length: Duration) -> u64 {
    sleep(length);
    let now_ns = shared.clock.now_ns();
    if shared.window.allow_probe(now_ns) {
        shared.wake_all();
    }
    now_ns
}
