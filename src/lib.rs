//! corecast: a thread-per-core broker that replaces Redis for Pub/Sub.
//!
//! # The way of one PUBLISH
//!
//! A *core* is some connections and one *shard* of the channels, and the setting `shards` gives
//! their number. Its logic is an [`Engine`](engine::Engine), which the runtime's
//! [`Core`](runtime::core::Core) joins to an epoll. A thread's
//! [`EventLoop`](runtime::event_loop::EventLoop) drives one or more cores, and calls these steps.
//!
//! 1. [`Engine::read`](engine::Engine::read), on the publisher's core, has the
//!    [`Connection`](engine::connection::Connection) read its socket.
//!    [`run_requests`](command::run_requests) recognises the publish and stops there. The bytes then
//!    wait at the [`Fence`](pipeline::Fence) until every SUBSCRIBE that arrived before them is in
//!    the order.
//! 2. [`Engine::sequence`](engine::Engine::sequence) gives the bytes to `run_requests` again, and
//!    now its [fast path](command::publish::fast_path) parses and checks them. Adjacent publishes to
//!    one channel become one [`PublishRun`](pipeline::PublishRun), whose requests are
//!    [relabelled](resp::relabel) in place as its messages. The
//!    [`BatchBuilder`](pipeline::BatchBuilder) adds it to a [`Batch`](pipeline::Batch).
//!    [`submit`](pipeline::SequencerHandle::submit) gives that a ticket, its place in the one order.
//! 3. [`Engine::match_next`](engine::Engine::match_next), on the core that owns the channel, has
//!    the [`Shard`](pipeline::Shard) look the run up in its [`Routes`](routing::Routes). It finds
//!    [groups](ids::GroupId): each core's subscribers to the channel, or to a matching pattern.
//! 4. [`Engine::apply_next`](engine::Engine::apply_next), on each of those cores and in ticket
//!    order, has [`Delivery`](pipeline::Delivery) add the messages to each member's
//!    [`Outbox`](output::Outbox). On the publisher's core it first writes the reply.
//! 5. [`Engine::flush_next`](engine::Engine::flush_next) writes an outbox to its socket.
//!
//! # Layers
//!
//! Each module imports only from those above it in this table, and `tests/layers.rs` checks that.
//! Apart from the log's writer and the scripts' timer, only `runtime` has threads, sockets and clocks,
//! so a test can drive many cores from one thread.
//!
//! | Module | Job |
//! |---|---|
//! | [`ids`] | Ids of cores, connections and groups |
//! | [`counters`] | What each core counts |
//! | [`sync`] | How threads wake each other |
//! | [`resp`] | Bytes to requests, and replies and messages to bytes |
//! | [`catalog`] | The table of commands |
//! | [`routing`] | Who is interested in a channel: name tables, globs, the pattern index |
//! | [`access`] | Users, passwords and ACL rules |
//! | [`config`] | The table of settings, and the reading of files and flags |
//! | [`log`] | The log |
//! | [`script`] | Lua scripts: their cache, and each core's sandboxed interpreter |
//! | [`output`] | Outboxes, slow consumers and the memory budget |
//! | [`session`] | One connection's protocol state |
//! | [`pipeline`] | One order across cores: batches, and their sequencing, matching and delivery |
//! | [`cluster`] | The protocol between nodes |
//! | [`bridge`] | The protocol with a bridged Redis |
//! | [`server`] | What all cores share: the live settings, reloads, INFO and the metrics |
//! | [`command`] | What each request does |
//! | [`engine`] | One core: its connections, and its part in each stage |
//! | [`runtime`] | Threads, the event loop, transports, NATS and the metrics port |
//!
//! # Where a change belongs
//!
//! - **A command** is a row in `catalog/table.rs`, a function in `command/`, and an arm in
//!   `command/handlers.rs`. If Redis has it too, take it off the list in `access/foreign.rs`.
//! - **A setting** is a row in a table in `config/settings/`, and a field of
//!   [`Config`](config::Config) with its default. A test says what to add to `docs/configuration.md`.
//!   A path must also be joined to `dir` in `config/loader.rs`. A live setting that the cores copy
//!   is taken up in `Engine::follow_config`.
//! - **A transport** follows the model of `runtime/tls/`. It has settings, is bound in
//!   `runtime/listen.rs`, and is set up in `runtime/acceptor.rs`, with any handshake on another
//!   thread. It reads and writes in `runtime/socket.rs`, the real broker's [`Socket`](engine::Socket).
//!
//! # Words
//!
//! | Word | Meaning |
//! |---|---|
//! | [stamp](pipeline::Stamp) | The logical time at which a publish or query was read |
//! | [check, rest, peek](pipeline::Fence) | A core *checks* its sockets for the fence. While it *rests*, others *peek* at them. |
//! | probe | A short read that only looks for a subscription change |
//! | [clearance](catalog::Clearance) | Which commands a batch may contain |
//! | [credit](pipeline::Limits) | How much a core may have in flight |
//! | [doorbell](sync::Doorbell) | Wakes a core, if that has *armed* it before sleeping |
//! | [pause](sync::Pause) | A connection's wait for other threads |
//! | held | Output that waits until the link's [watermark](sync::Watermark) says that NATS has stored a publish |
//! | [queue group](routing::PatternOption), share | The subscribers to `GLOB[]group=NAME` on all cores, and the part of a run that goes to those on one |
//! | push | Output that answers no request, as in RESP3 |
//! | [cohort](pipeline::Delivery) | Subscribers who get the same bytes from one *stretch* of a batch |

#![allow(
    rustdoc::private_intra_doc_links,
    reason = "these pages are for the broker's developers, so .cargo/config.toml includes private items"
)]

pub mod access;
pub mod bridge;
pub mod catalog;
mod cluster;
mod command;
pub mod config;
mod counters;
pub mod engine;
pub mod ids;
pub mod log;
mod output;
pub mod pipeline;
pub mod resp;
pub mod routing;
pub mod runtime;
mod script;
pub mod server;
pub mod session;
pub mod sync;

/// For the fuzz target.
#[cfg(feature = "nats")]
pub use cluster::protocol::{credentials, record};
