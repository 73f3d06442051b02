//! What an engine needs besides its sockets, without a machine behind it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use corecast::server::{Host, ProcessUsage};
use corecast::session::{Address, Identity};

/// Its clock stands still until somebody adds to `microseconds`, or sets a step.
#[derive(Clone, Default)]
pub struct FakeHost {
    pub microseconds: Arc<AtomicU64>,
    /// What each reading of the clock adds.
    pub step_microseconds: Arc<AtomicU64>,
}

impl Host for FakeHost {
    fn uptime(&self) -> Duration {
        let step = self.step_microseconds.load(Relaxed);
        Duration::from_micros(self.microseconds.fetch_add(step, Relaxed))
    }

    fn unix_time(&self) -> Duration {
        self.uptime()
    }

    fn request_stop(&self) {
        unreachable!("no simulated client sends SHUTDOWN");
    }

    fn usage(&self) -> ProcessUsage {
        ProcessUsage::default()
    }

    fn operating_system(&self) -> String {
        "none".into()
    }
}

pub fn identity(id: usize) -> Identity {
    let address = |port| Address::Tcp(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port));
    Identity {
        id: id as u64,
        peer: address(id as u16),
        local: address(0),
        descriptor: -1,
    }
}
