//! corecast: a thread-per-core broker that replaces Redis for Pub/Sub.
//!
//! A PUBLISH passes each module once, from top to bottom:
//!
//! | Module       | Job                                                          |
//! |--------------|--------------------------------------------------------------|
//! | [`runtime`]  | threads, sockets and the clock                               |
//! | [`engine`]   | one core's turn: which socket to read, which to write        |
//! | [`resp`]     | bytes to requests, replies to bytes                          |
//! | `command`    | what a request means for its `client`                        |
//! | [`pipeline`] | one order across cores: sequence, match, deliver             |
//! | [`routing`]  | who is interested in a channel                               |
//!
//! Beside them, [`config`] reads the settings, [`server`] holds their live copy,
//! [`access`] knows what each user may do, and `telemetry` and [`log`] say what happens. `cluster` joins the pipeline to other nodes.
//!
//! Everything below `runtime` is plain synchronous code, so a test can drive
//! many cores from one thread.

pub mod access;
pub mod client;
mod cluster;
mod command;
pub mod config;
pub mod engine;
pub mod log;
pub mod pipeline;
pub mod resp;
pub mod routing;
pub mod runtime;
pub mod server;
mod telemetry;
