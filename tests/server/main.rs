//! The built binary over TCP. Each test starts brokers of its own, on free loopback ports.

mod broker;
mod client_library;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod connections;
mod flood;
mod order;
mod raw;
mod resilience;
mod start_up;
