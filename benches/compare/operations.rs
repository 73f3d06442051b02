//! Measures operations other than publishing: churn, new connections, queries, and the memory that
//! subscriptions take.

use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use corecast_loadgen::cpu::CpuMeter;

use crate::client::{ACK_LINES, Client, request};
use crate::deployment::Deployment;
use crate::sample::Sample;
use crate::timing::Timing;

/// The channels, and the patterns, that another client holds during a timed operation.
const BACKGROUND_TOPICS: usize = 10_000;
const SUBSCRIBED_PONG_LINES: usize = 5;
/// Beside a flood, this many names are joined and left in each period.
const CHURN_NAMES: usize = 100;
const CHURN_PERIOD: Duration = Duration::from_millis(10);
/// Redis trims the buffers of idle clients, and its allocator returns pages, this late.
const SETTLING_TIME: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    /// Joins and leaves this many names per round trip. The commands' prefix is `""` or `"P"`.
    Churn(&'static str, usize),
    Connect,
    /// This many clients connect and subscribe at once, and then all leave.
    Storm(usize),
    /// `CLIENT LIST` with this many more subscribers.
    ListClients(usize),
    /// `PUBSUB CHANNELS` with this many channels in all.
    ListChannels(usize),
    /// A command, and the lines in its answer.
    Query(&'static str, usize),
    HoldConnections(usize),
    HoldSubscriptions(usize),
}

pub const TIMED: [(&str, Operation); 9] = [
    ("SUBSCRIBE and UNSUBSCRIBE", Operation::Churn("", 1)),
    (
        "SUBSCRIBE and UNSUBSCRIBE, pipeline 256",
        Operation::Churn("", 256),
    ),
    ("PSUBSCRIBE and PUNSUBSCRIBE", Operation::Churn("P", 1)),
    (
        "PSUBSCRIBE and PUNSUBSCRIBE, pipeline 256",
        Operation::Churn("P", 256),
    ),
    ("Connect, PING, QUIT", Operation::Connect),
    (
        "PUBSUB NUMSUB",
        Operation::Query("PUBSUB NUMSUB held.0000001 held.0000002", 7),
    ),
    ("PUBSUB NUMPAT", Operation::Query("PUBSUB NUMPAT", 1)),
    (
        "PUBSUB CHANNELS",
        Operation::Query("PUBSUB CHANNELS", 1 + 2 * BACKGROUND_TOPICS),
    ),
    (
        "PUBSUB CHANNELS with a glob",
        Operation::Query("PUBSUB CHANNELS held.*42?", 1 + 2 * 100),
    ),
];

impl Operation {
    /// Gives operations per second, or for the `Hold` variants, resident bytes for each item held.
    pub fn run(self, server: &Deployment, timing: Timing) -> Result<Sample> {
        let port = server.port;
        let mut background = Client::connect(port)?;
        let mut client = Client::connect(port)?;
        // A server listens before it has finished starting, and that growth is not the clients'.
        let [ping, quit] = ["PING", "QUIT"].map(request);
        background.call(&ping, 1)?;
        client.call(&ping, 1)?;
        let before_bytes = server.resident_bytes(0)?;
        let bytes_each = |count, subscribers: &mut [Client]| {
            thread::sleep(SETTLING_TIME);
            let grown_bytes = server.resident_bytes(0)? - before_bytes;
            // A server that had dropped its subscribers would look small.
            for subscriber in subscribers {
                subscriber.call(&ping, SUBSCRIBED_PONG_LINES)?;
            }
            Ok(Sample {
                value: grown_bytes / count as f64,
                ..Sample::default()
            })
        };
        let mut timed = |per_step: usize, step: &mut dyn FnMut() -> Result<()>| {
            background.subscribe("SUBSCRIBE", "", 0..BACKGROUND_TOPICS)?;
            background.subscribe("PSUBSCRIBE", ".*", 0..BACKGROUND_TOPICS)?;
            timing.time(server.pids(), &[], || step().map(|()| per_step as f64))
        };
        match self {
            Self::Churn(family, names) => {
                let churn = Churn::new(family, names);
                timed(names, &mut || churn.join_and_leave(&mut client))
            }
            Self::Connect => timed(1, &mut || {
                let mut client = Client::connect(port)?;
                client.call(&ping, 1)?;
                client.call(&quit, 1)?;
                client.await_close()
            }),
            Self::Storm(count) => {
                let join = |number| request(&format!("SUBSCRIBE storm.{number}"));
                let joins = Vec::from_iter((0..count).map(join));
                timed(count, &mut || storm(port, &joins, &quit))
            }
            Self::ListClients(count) => {
                let _subscribers = subscribers(port, 0..count)?;
                let command = request("CLIENT LIST");
                // The answer also lists `background` and `client`, and has two lines of framing.
                timed(1, &mut || client.call(&command, count + 4))
            }
            Self::ListChannels(count) => {
                let mut subscriber = Client::connect(port)?;
                subscriber.subscribe("SUBSCRIBE", "", BACKGROUND_TOPICS..count)?;
                let command = request("PUBSUB CHANNELS");
                timed(1, &mut || client.call(&command, 1 + 2 * count))
            }
            Self::Query(command, lines) => {
                let command = request(command);
                timed(1, &mut || client.call(&command, lines))
            }
            Self::HoldConnections(count) => {
                // Redis admits 10,000 clients by default.
                drop((background, client));
                bytes_each(count, &mut subscribers(port, 0..count)?)
            }
            Self::HoldSubscriptions(count) => {
                client.subscribe("SUBSCRIBE", "", 0..count)?;
                bytes_each(count, &mut [client])
            }
        }
    }
}

/// Runs `flood` while another thread churns. The churn is paced, so that a faster server is not
/// given more of it.
pub fn churn_during(
    family: &str,
    server: &Deployment,
    flood: impl FnOnce() -> Result<Sample>,
) -> Result<Sample> {
    let churn = Churn::new(family, CHURN_NAMES);
    let mut client = Client::connect(server.port)?;
    let (flooding, flood_end) = mpsc::channel::<()>();
    let churner = thread::spawn(move || -> Result<f64> {
        let meter = CpuMeter::of_this_thread()?;
        let mut due = Instant::now();
        while flood_end.recv_timeout(due.saturating_duration_since(Instant::now()))
            == Err(RecvTimeoutError::Timeout)
        {
            churn.join_and_leave(&mut client)?;
            due += CHURN_PERIOD;
        }
        meter.cores().context("cannot read a thread's CPU time")
    });
    let sample = flood();
    drop(flooding);
    let churn_cores = churner.join().expect("churning does not panic");
    let mut sample = sample?;
    sample.load_cores += churn_cores?;
    Ok(sample)
}

struct Churn {
    names: usize,
    /// The requests that join the names, and those that leave them.
    requests: [Vec<u8>; 2],
}

impl Churn {
    fn new(family: &str, names: usize) -> Self {
        let requests = ["SUBSCRIBE", "UNSUBSCRIBE"].map(|verb| {
            let command = |name| request(&format!("{family}{verb} churn.{name}.*"));
            (0..names).flat_map(command).collect()
        });
        Self { names, requests }
    }

    fn join_and_leave(&self, client: &mut Client) -> Result<()> {
        let call = |requests: &Vec<u8>| client.call(requests, self.names * ACK_LINES);
        self.requests.iter().try_for_each(call)
    }
}

/// Connects a client for each join. None waits for an answer until all have sent their request.
fn storm(port: u16, joins: &[Vec<u8>], quit: &[u8]) -> Result<()> {
    let mut clients = Vec::with_capacity(joins.len());
    for join in joins {
        let mut client = Client::connect(port)?;
        client.send(join)?;
        clients.push(client);
    }
    clients
        .iter_mut()
        .try_for_each(|client| client.expect(ACK_LINES))?;
    clients
        .iter_mut()
        .try_for_each(|client| client.send(quit))?;
    clients.into_iter().try_for_each(|mut client| {
        client.expect(1)?;
        client.await_close()
    })
}

/// Connects subscribers, each to the channel of its number.
fn subscribers(port: u16, numbers: Range<usize>) -> Result<Vec<Client>> {
    let subscriber = |number| {
        let mut subscriber = Client::connect(port)?;
        subscriber.subscribe("SUBSCRIBE", "", number..number + 1)?;
        Ok(subscriber)
    };
    numbers.map(subscriber).collect()
}
