//! Sets up a broker's engines and their clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant};

use corecast::config::Config;
use corecast::pipeline::{Limits, Wiring};
use corecast::routing::NameHasher;
use corecast::server::{Host, ProcessUsage, Server};
use corecast::sync::Doorbell;

use crate::driver::Driver;
use crate::load::Load;

pub enum Clock {
    Real(Instant),
    /// In nanoseconds.
    Virtual(Arc<AtomicU64>),
}

impl Host for Clock {
    fn uptime(&self) -> Duration {
        match self {
            Self::Real(start) => start.elapsed(),
            Self::Virtual(now) => Duration::from_nanos(now.load(Relaxed)),
        }
    }

    fn unix_time(&self) -> Duration {
        self.uptime()
    }

    fn usage(&self) -> ProcessUsage {
        ProcessUsage::default()
    }

    fn operating_system(&self) -> String {
        String::new()
    }

    fn request_stop(&self) {}
}

pub fn mesh(cores: usize, hasher: &NameHasher, clock: Clock) -> (Vec<Wiring>, Arc<Server>) {
    let doorbell = |_| Arc::new(Doorbell::new(Waker::noop().clone()));
    let doorbells = Vec::from_iter((0..cores).map(doorbell));
    let ports = Wiring::mesh(&doorbells, hasher, Limits::default());
    (ports, Server::new(Config::default(), clock, usize::MAX))
}

pub fn empty(cores: usize, hasher: &NameHasher, clock: Clock) -> Vec<Driver> {
    let (ports, server) = mesh(cores, hasher, clock);
    Vec::from_iter(ports.into_iter().map(|port| Driver::new(port, &server)))
}

/// The subscriptions are in place, and the publishers have yet to send.
pub fn loaded(load: &Load, cores: usize, clock: Clock) -> Vec<Driver> {
    let mut drivers = empty(cores, &NameHasher::default(), clock);
    for (core, driver) in drivers.iter_mut().enumerate() {
        driver.add_subscribers(load, core, cores);
    }
    run_until_done(&mut drivers);
    for (core, driver) in drivers.iter_mut().enumerate() {
        driver.add_publishers(load, core, cores);
    }
    drivers
}

pub fn run_until_done(drivers: &mut [Driver]) {
    while !drivers.iter().all(Driver::is_done) {
        drivers.iter_mut().for_each(Driver::turn);
    }
}
