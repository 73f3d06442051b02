//! Keeps the run's time, and has a timer that wakes a poll more precisely than its timeout can.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use nix::sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::ClockId;

/// Nanoseconds since the load began.
#[derive(Clone, Copy)]
pub struct Clock {
    origin_ns: u64,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            origin_ns: monotonic_ns(),
        }
    }

    pub fn now_ns(self) -> u64 {
        monotonic_ns() - self.origin_ns
    }
}

/// `Instant` reads the same clock, but hides the absolute value that a timerfd takes.
fn monotonic_ns() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now();
    nanoseconds(now.expect("Linux has a monotonic clock").into())
}

pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

pub struct Timer {
    timerfd: TimerFd,
    set_for_ns: Option<u64>,
}

impl Timer {
    pub fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timerfd = TimerFd::new(timerfd::ClockId::CLOCK_MONOTONIC, flags)?;
        let descriptor = timerfd.as_fd().as_raw_fd();
        registry.register(&mut SourceFd(&descriptor), token, Interest::READABLE)?;
        Ok(Self {
            timerfd,
            set_for_ns: None,
        })
    }

    /// Arms the timer, with a system call only when the time changes. Setting a timerfd clears it,
    /// so it is never read.
    pub fn set(&mut self, clock: Clock, at_ns: u64) -> io::Result<()> {
        if self.set_for_ns.replace(at_ns) != Some(at_ns) {
            let at = Duration::from_nanos(clock.origin_ns + at_ns);
            let absolute = TimerSetTimeFlags::TFD_TIMER_ABSTIME;
            self.timerfd.set(Expiration::OneShot(at.into()), absolute)?;
        }
        Ok(())
    }
}
