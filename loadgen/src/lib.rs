//! A Pub/Sub load generator for RESP servers and NATS that checks every delivery.
//!
//! [`run`] puts a [`Workload`] on a [`Target`] and returns a [`Report`]. The modules read in that
//! order: `options` and `topology` say what to send, `protocol` spells it, `engine` sends, receives
//! and checks it, and `report` presents the result.

pub mod cli;
pub mod cpu;
mod engine;
mod options;
mod protocol;
pub mod report;
mod stamp;
mod topology;

pub use engine::{Progress, Traffic, run};
pub use options::{Endpoint, Target, TlsOptions, Workload, parse_duration};
pub use protocol::Protocol;
pub use report::Report;
