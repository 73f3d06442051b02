//! corecast: a thread-per-core broker that replaces Redis for Pub/Sub.

pub mod routing;
