//! The calling thread's part in a run: it reports progress, measures the server's CPU use, relieves
//! a stuck window, and decides when the drain is over. It sleeps nearly all the time.

use std::thread::sleep;
use std::time::Duration;

use super::clock::nanoseconds;
use super::plan::Plan;
use super::shared::Shared;
use crate::cpu::CpuMeter;

const TICK: Duration = Duration::from_millis(100);
const DRAIN_TICK: Duration = Duration::from_millis(5);
/// How long to go on listening after the last delivery that was owed, for any that were not.
const LINGER: Duration = Duration::from_millis(50);

/// The totals so far, warm-up included.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub elapsed: Duration,
    pub published: u64,
    pub delivered: u64,
}

/// Returns when the workers may, with the cores that the server used during the measurement.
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
        let now_ns = nap(shared, TICK.min(Duration::from_nanos(left_ns)));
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
        let now_ns = nap(shared, DRAIN_TICK);
        let delivered_before = std::mem::replace(&mut delivered, shared.delivered());
        match shared.deliveries_owed() {
            Some(owed) if delivered >= owed => return sleep(LINGER),
            None if shared.halt_reason().is_none() => last_change_ns = now_ns,
            _ if delivered > delivered_before => last_change_ns = now_ns,
            _ if now_ns - last_change_ns >= timeout_ns => return,
            _ => {}
        }
    }
}

/// Sleeps, sees to the window, and returns the time.
fn nap(shared: &Shared, length: Duration) -> u64 {
    sleep(length);
    let now_ns = shared.clock.now_ns();
    if shared.window.relieve(now_ns) {
        shared.wake_all();
    }
    now_ns
}
