//! The fence lets no publish pass a change that arrived first, and keeps none waiting for ever.

use std::sync::Arc;

use loom::sync::Mutex;
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use loom::thread;

use crate::pipeline::fence::{Fence, Stamp};
use crate::sleeper::Sleeper;

/// What one core is given to do.
#[derive(Clone, Copy)]
struct Script {
    /// A change is in its socket before any publish is read.
    has_change: bool,
    publishes: bool,
}

const SUBSCRIBER: Script = Script {
    has_change: true,
    publishes: false,
};
const PUBLISHER: Script = Script {
    has_change: false,
    publishes: true,
};
const BOTH: Script = Script {
    has_change: true,
    publishes: true,
};
const IDLE: Script = Script {
    has_change: false,
    publishes: false,
};

struct Core {
    sleeper: Sleeper,
    /// The kernel's, which has its own lock.
    has_event: Mutex<bool>,
    /// Relaxed, so that only the fence can make the ticket visible.
    change_is_pending: AtomicBool,
    /// Not seen by loom, so it orders nothing.
    is_peeked_at: std::sync::atomic::AtomicUsize,
}

impl Core {
    /// Polls, and gives what that finds a ticket.
    fn check(&self, fence: &Fence) {
        let begun = fence.now();
        let has_change = std::mem::take(&mut *self.has_event.lock().unwrap());
        assert_eq!(self.is_peeked_at.load(Relaxed), 0, "a poll during a peek");
        if has_change {
            self.change_is_pending.store(false, Relaxed);
        }
        fence.advance(begun);
    }

    fn is_quiet(&self) -> bool {
        self.is_peeked_at.fetch_add(1, Relaxed);
        let has_event = *self.has_event.lock().unwrap();
        self.is_peeked_at.fetch_sub(1, Relaxed);
        !has_event
    }
}

fn check(preemptions: usize, scripts: &'static [Script]) {
    crate::with_preemptions(preemptions, move || {
        let core = |script: &Script| Core {
            sleeper: Sleeper::new(),
            has_event: Mutex::new(false),
            change_is_pending: AtomicBool::new(script.has_change),
            is_peeked_at: Default::default(),
        };
        let cores: Arc<[Core]> = scripts.iter().map(core).collect();
        let doorbells = Vec::from_iter(cores.iter().map(|core| Arc::clone(&core.sleeper.doorbell)));
        let mut runs = (Fence::for_each_core(&doorbells).enumerate()).map(|(number, fence)| {
            let cores = Arc::clone(&cores);
            move |stamp: &dyn Fn(&Fence) -> Stamp| {
                run(&cores, number, &fence, scripts[number], stamp)
            }
        });
        let first = runs.next().expect("a core");
        // The others may begin a poll, or go to rest, before the changes arrive.
        let arrived = Arc::new(Mutex::new(false));
        let read_publish = {
            let cores = Arc::clone(&cores);
            move |fence: &Fence| {
                let mut arrived = arrived.lock().unwrap();
                if !std::mem::replace(&mut *arrived, true) {
                    for (core, _) in cores.iter().zip(scripts).filter(|(_, s)| s.has_change) {
                        *core.has_event.lock().unwrap() = true;
                        core.sleeper.interrupt();
                    }
                }
                drop(arrived);
                fence.stamp()
            }
        };
        let others = Vec::from_iter(runs.map(|run| {
            let read_publish = read_publish.clone();
            thread::spawn(move || run(&read_publish))
        }));
        first(&read_publish);
        others.into_iter().for_each(|core| core.join().unwrap());
    });
}

/// Takes turns as the event loop does, and then rests for good.
fn run(
    cores: &[Core],
    number: usize,
    fence: &Fence,
    script: Script,
    read_publish: &dyn Fn(&Fence) -> Stamp,
) {
    let me = &cores[number];
    let mut waiting = script.publishes.then(|| read_publish(fence));
    loop {
        me.check(fence);
        if let Some(stamp) = waiting {
            let watched = fence.watch(stamp);
            me.sleeper.doorbell.arm();
            fence.peek(stamp, |resting| {
                resting
                    .filter(|core| cores[core.index()].is_quiet())
                    .collect()
            });
            if fence.is_passed(stamp) {
                let is_overtaken = |core: &Core| core.change_is_pending.load(Relaxed);
                assert!(!cores.iter().any(is_overtaken), "a change was overtaken");
                waiting = None;
            } else {
                sleep(me, fence);
            }
            me.sleeper.doorbell.disarm();
            fence.unwatch(watched);
        } else if me.change_is_pending.load(Relaxed) {
            sleep(me, fence);
        } else {
            return fence.rest();
        }
    }
}

fn sleep(me: &Core, fence: &Fence) {
    fence.rest();
    me.sleeper.wait();
    fence.resume();
}

#[test]
fn a_publish_waits_for_a_change_on_another_core() {
    check(3, &[PUBLISHER, SUBSCRIBER]);
}

#[test]
fn a_publish_passes_a_core_that_never_wakes() {
    check(3, &[PUBLISHER, IDLE]);
}

#[test]
fn cores_that_wait_for_each_other_both_pass() {
    check(2, &[BOTH, BOTH]);
}

#[test]
fn one_peek_serves_for_a_quiet_core_and_not_for_a_busy_one() {
    check(1, &[PUBLISHER, SUBSCRIBER, IDLE]);
}

#[test]
fn two_publishers_wait_for_one_change() {
    check(1, &[PUBLISHER, PUBLISHER, SUBSCRIBER]);
}
