//! Work other than publishing: churn, new connections, queries, and holding subscriptions.

use std::fs;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use corecast_loadgen::cpu::CpuMeter;

use crate::client::{ACK_LINES, Client, request};
use crate::deployment::Deployment;
use crate::pace::Pace;
use crate::sample::Sample;

/// The channels, and the patterns, that another client holds during a timed chore.
const BACKGROUND: usize = 10_000;
const SUBSCRIBED_PONG_LINES: usize = 5;
/// Beside a flood, this many names are joined and left in each period.
const CHURN_NAMES: usize = 100;
const CHURN_PERIOD: Duration = Duration::from_millis(10);
/// Redis trims the buffers of idle clients, and its allocator returns pages, this late.
const SETTLE: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, PartialEq)]
pub enum Chore {
    /// Joins and leaves this many names per round trip. The text is `""` or `"P"`.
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

pub const TIMED: [(&str, Chore); 9] = [
    ("SUBSCRIBE and UNSUBSCRIBE", Chore::Churn("", 1)),
    (
        "SUBSCRIBE and UNSUBSCRIBE, pipeline 256",
        Chore::Churn("", 256),
    ),
    ("PSUBSCRIBE and PUNSUBSCRIBE", Chore::Churn("P", 1)),
    (
        "PSUBSCRIBE and PUNSUBSCRIBE, pipeline 256",
        Chore::Churn("P", 256),
    ),
    ("Connect, PING, QUIT", Chore::Connect),
    (
        "PUBSUB NUMSUB",
        Chore::Query("PUBSUB NUMSUB held.0000001 held.0000002", 7),
    ),
    ("PUBSUB NUMPAT", Chore::Query("PUBSUB NUMPAT", 1)),
    (
        "PUBSUB CHANNELS",
        Chore::Query("PUBSUB CHANNELS", 1 + 2 * BACKGROUND),
    ),
    (
        "PUBSUB CHANNELS with a glob",
        Chore::Query("PUBSUB CHANNELS held.*42?", 1 + 2 * 100),
    ),
];

impl Chore {
    /// Gives operations per second, or for the two that hold, resident bytes for each.
    pub fn run(self, server: &Deployment, pace: Pace) -> Result<Sample> {
        let port = server.port;
        let mut holder = Client::connect(port)?;
        let mut client = Client::connect(port)?;
        // A server listens before it has finished starting, and that growth is not the clients'.
        let [ping, quit] = ["PING", "QUIT"].map(request);
        holder.call(&ping, 1)?;
        client.call(&ping, 1)?;
        let before_bytes = resident_bytes(server)?;
        let bytes_each = |count, subscribers: &mut [Client]| {
            thread::sleep(SETTLE);
            let grown_bytes = resident_bytes(server)? - before_bytes;
            // A server that had dropped its subscribers would look small.
            for subscriber in subscribers {
                subscriber.call(&ping, SUBSCRIBED_PONG_LINES)?;
            }
            Ok(Sample {
                value: grown_bytes / count as f64,
                ..Sample::default()
            })
        };
        let mut timed = |operations: usize, round: &mut dyn FnMut() -> Result<()>| {
            holder.hold("SUBSCRIBE", "", 0..BACKGROUND)?;
            holder.hold("PSUBSCRIBE", ".*", 0..BACKGROUND)?;
            pace.time(server.pids(), &[], || round().map(|()| operations as f64))
        };
        match self {
            Self::Churn(family, names) => {
                let churn = Churn::new(family, names);
                timed(names, &mut || churn.round(&mut client))
            }
            Self::Connect => timed(1, &mut || {
                let mut visitor = Client::connect(port)?;
                visitor.call(&ping, 1)?;
                visitor.call(&quit, 1)?;
                visitor.await_close()
            }),
            Self::Storm(count) => {
                let join = |number| request(&format!("SUBSCRIBE storm.{number}"));
                let joins = Vec::from_iter((0..count).map(join));
                timed(count, &mut || storm(port, &joins, &quit))
            }
            Self::ListClients(count) => {
                let _subscribers = subscribers(port, 0..count)?;
                let command = request("CLIENT LIST");
                // Also the holder, the client, and the bulk string's first and last lines.
                timed(1, &mut || client.call(&command, count + 4))
            }
            Self::ListChannels(count) => {
                let mut second_holder = Client::connect(port)?;
                second_holder.hold("SUBSCRIBE", "", BACKGROUND..count)?;
                let command = request("PUBSUB CHANNELS");
                timed(1, &mut || client.call(&command, 1 + 2 * count))
            }
            Self::Query(command, lines) => {
                let command = request(command);
                timed(1, &mut || client.call(&command, lines))
            }
            Self::HoldConnections(count) => {
                // Redis admits 10,000 clients by default.
                drop((holder, client));
                bytes_each(count, &mut subscribers(port, 0..count)?)
            }
            Self::HoldSubscriptions(count) => {
                client.hold("SUBSCRIBE", "", 0..count)?;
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
            churn.round(&mut client)?;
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
    /// To join, and to leave.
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

    fn round(&self, client: &mut Client) -> Result<()> {
        let call = |requests: &Vec<u8>| client.call(requests, self.names * ACK_LINES);
        self.requests.iter().try_for_each(call)
    }
}

/// No visitor waits for an answer until all have asked.
fn storm(port: u16, joins: &[Vec<u8>], quit: &[u8]) -> Result<()> {
    let mut visitors = Vec::with_capacity(joins.len());
    for join in joins {
        let mut visitor = Client::connect(port)?;
        visitor.send(join)?;
        visitors.push(visitor);
    }
    visitors
        .iter_mut()
        .try_for_each(|visitor| visitor.expect(ACK_LINES))?;
    visitors
        .iter_mut()
        .try_for_each(|visitor| visitor.send(quit))?;
    visitors.into_iter().try_for_each(|mut visitor| {
        visitor.expect(1)?;
        visitor.await_close()
    })
}

/// Each holds the channel of its number.
fn subscribers(port: u16, numbers: Range<usize>) -> Result<Vec<Client>> {
    let subscriber = |number| {
        let mut subscriber = Client::connect(port)?;
        subscriber.hold("SUBSCRIBE", "", number..number + 1)?;
        Ok(subscriber)
    };
    numbers.map(subscriber).collect()
}

fn resident_bytes(server: &Deployment) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pids()[0]))?;
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "VmRSS:");
    Ok(words
        .nth(1)
        .context("the server has gone")?
        .parse::<f64>()?
        * 1024.0)
}
