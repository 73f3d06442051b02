//! The real engines on simulated cores and sockets, all in one thread, so that a
//! seed decides every interleaving.
//!
//! `CORECAST_SEED=17` replays one seed, and `CORECAST_SEEDS=50000` runs that many:
//!
//! ```text
//! CORECAST_SEEDS=50000 cargo test --release --test simulation random
//! ```

mod admission;
mod arrival;
#[path = "../common/mod.rs"]
mod common;
mod evictions;
mod groups;
mod heap;
mod holding;
#[path = "../common/info.rs"]
mod info;
mod kills;
mod listings;
mod logins;
mod memory;
mod model;
mod option_model;
mod overload;
mod pauses;
mod random;
mod real_time;
mod rig;
#[path = "../common/sans_io.rs"]
mod sans_io;
mod scenarios;
mod seeds;
mod stage;
mod transcript;
mod turns;
mod watches;
mod wire;
mod workload;
