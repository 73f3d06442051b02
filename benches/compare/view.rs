//! Measures what a million subscriptions on one node cost the other nodes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use corecast_loadgen::Endpoint;
use corecast_loadgen::report::text::time;

use crate::client::{Client, request};
use crate::column::Column;
use crate::contender::Setup;
use crate::deployment::{Deployment, send_command};
use crate::runner::Runner;
use crate::servers::Server;
use crate::table;

const CHANNELS: usize = 1_000_000;
/// It makes each name 20 bytes long.
const SUFFIX: &str = ".channel";
const PING_INTERVAL: Duration = Duration::from_millis(2);

/// `setup` has two linked nodes, of which the first gets the subscriptions.
pub fn measure(corecast: &Server, setup: Setup, runner: &Runner) -> Result<String> {
    eprintln!("A million subscriptions on another node");
    let mut nodes = Deployment::start(corecast, setup, Column::B, runner.method.first_port)?;
    let [Endpoint::Tcp { port: peer, .. }] = nodes.target.subscriber_addresses[..] else {
        bail!("the setup has no second node");
    };
    let peer_index = nodes.pids().len() - 1;
    let empty_bytes = nodes.resident_bytes(peer_index)?;

    let mut holder = Client::connect(nodes.port)?;
    holder.subscribe("SUBSCRIBE", SUFFIX, 0..CHANNELS)?;
    holder.subscribe("PSUBSCRIBE", "*", 0..1)?;
    await_view(&mut nodes, peer)?;
    let grown_bytes = nodes.resident_bytes(peer_index)? - empty_bytes;

    let has_joined = AtomicBool::new(false);
    let (join_time, slowest_pings) = thread::scope(|scope| {
        let has_joined = &has_joined;
        let pingers = [nodes.port, peer].map(|it| scope.spawn(move || ping_until(it, has_joined)));
        let started = Instant::now();
        let joined = (nodes.add_node(corecast)).and_then(|port| await_view(&mut nodes, port));
        let join_time = joined.map(|()| started.elapsed());
        has_joined.store(true, Relaxed);
        (
            join_time,
            pingers.map(|it| it.join().expect("it has no panic")),
        )
    });
    let show = |duration: Duration| time(duration.as_secs_f64() * 1e6);
    let [at_holder, at_peer] = slowest_pings;
    let rows = [
        (
            "Growth of the second node's resident set",
            format!("{:.0} MB", grown_bytes / 1e6),
        ),
        (
            "From a third node's start until its view is whole",
            show(join_time?),
        ),
        (
            "Slowest PING meanwhile, on the first node",
            show(at_holder?),
        ),
        ("Slowest PING meanwhile, on the second node", show(at_peer?)),
    ];
    let rows = rows.into_iter().map(|(name, it)| vec![name.into(), it]);
    Ok(format!(
        "# The view of a million subscriptions\n\n\
         Measured once over loopback, on {}. The first node has a million channels with names of \
         20 B. Each node has one shard.\n\n{}\n",
        runner.hardware,
        table::grid(&["", "corecast"], rows),
    ))
}

/// Waits for the pattern, which follows all the channels. Only a whole view gives an answer.
fn await_view(nodes: &mut Deployment, port: u16) -> Result<()> {
    let has_pattern = || send_command(port, "PUBSUB NUMPAT").is_ok_and(|count| count == "1");
    nodes.wait_until("counting the subscriptions", has_pattern)
}

/// Returns the longest round trip.
fn ping_until(port: u16, is_over: &AtomicBool) -> Result<Duration> {
    let (mut client, mut slowest) = (Client::connect(port)?, Duration::ZERO);
    while !is_over.load(Relaxed) {
        let started = Instant::now();
        client.call(&request("PING"), 1)?;
        slowest = slowest.max(started.elapsed());
        sleep(PING_INTERVAL);
    }
    Ok(slowest)
}
