//! The built binary over TCP. Each test starts brokers of its own, on free loopback ports.

mod broker;
mod client_commands;
mod client_library;
mod cluster;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod connections;
mod flood;
#[path = "../common/info.rs"]
mod info;
mod introspection;
mod limits;
mod listeners;
mod order;
mod raw;
mod reports;
mod resilience;
mod slow_readers;
mod start_up;
