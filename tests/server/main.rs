//! The built binary over TCP. Each test starts brokers of its own, on free loopback ports.
//!
//! With `CORECAST_BLOCK_IO_URING` set, they run under a seccomp filter like a container's.

mod access;
mod arrival;
mod broker;
mod client_commands;
mod client_library;
mod cluster;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod connections;
mod diagnostics;
mod flood;
#[path = "../common/info.rs"]
mod info;
mod introspection;
mod limits;
mod listeners;
mod log;
mod metrics;
mod order;
mod proxy;
mod raw;
mod renames;
mod reports;
mod resilience;
mod scripted_start;
#[cfg(feature = "scripts")]
mod scripts;
mod sentinel;
mod service;
mod shutdown;
mod slow_readers;
mod start_up;
mod threads;
mod tls;
