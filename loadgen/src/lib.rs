//! A Pub/Sub load generator for RESP servers and NATS that checks every delivery.
//!
//! [`run`] puts a [`Workload`] on a [`Target`] and returns a [`Report`]. Each module imports
//! only those before it: `cpu` measures CPU use, `stamp` and `protocol` encode messages, `options`
//! and `topology` say what to send, `report` presents a result, `engine` sends, receives and
//! checks, and `cli` is the command.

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
