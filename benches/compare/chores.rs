//! Work other than publishing: churn, new connections, queries, and holding subscriptions.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use corecast::resp::{Protocol, Writer};

use crate::servers::Running;

/// The channels, and the patterns, that another client holds during a timed chore.
const BACKGROUND: usize = 10_000;
const ACK_LINES: usize = 6;
const SUBSCRIBED_PONG_LINES: usize = 5;
const TIMEOUT: Duration = Duration::from_secs(10);
/// Redis trims the buffers of idle clients, and its allocator returns pages, this late.
const SETTLE: Duration = Duration::from_secs(12);

#[derive(Clone, Copy, PartialEq)]
pub enum Chore {
    /// Joins and leaves this many names per round trip. The text is `""` or `"P"`.
    Churn(&'static str, usize),
    Connect,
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
    pub fn run(self, server: &Running, warmup: Duration, duration: Duration) -> Result<f64> {
        let mut holder = Client::connect(server)?;
        let mut client = Client::connect(server)?;
        // A server listens before it has finished starting, and that growth is not the clients'.
        let ping = request("PING");
        holder.call(&ping, 1)?;
        client.call(&ping, 1)?;
        let before_bytes = resident_bytes(server)?;
        let bytes_each = |count, subscribers: &mut [Client]| {
            std::thread::sleep(SETTLE);
            let grown_bytes = resident_bytes(server)? - before_bytes;
            // A server that had dropped its subscribers would look small.
            for subscriber in subscribers {
                subscriber.call(&ping, SUBSCRIBED_PONG_LINES)?;
            }
            Ok(grown_bytes / count as f64)
        };
        let mut timed = |operations: usize, round: &mut dyn FnMut() -> Result<()>| {
            holder.hold("SUBSCRIBE", "", 0..BACKGROUND)?;
            holder.hold("PSUBSCRIBE", ".*", 0..BACKGROUND)?;
            rounds_per_second(warmup, round)?;
            Ok(operations as f64 * rounds_per_second(duration, round)?)
        };
        match self {
            Self::Churn(family, names) => {
                let [join, leave] = ["SUBSCRIBE", "UNSUBSCRIBE"].map(|verb| {
                    let command = |name| request(&format!("{family}{verb} churn.{name}.*"));
                    (0..names).flat_map(command).collect::<Vec<_>>()
                });
                timed(names, &mut || {
                    client.call(&join, names * ACK_LINES)?;
                    client.call(&leave, names * ACK_LINES)
                })
            }
            Self::Connect => {
                let quit = request("QUIT");
                timed(1, &mut || {
                    let mut visitor = Client::connect(server)?;
                    visitor.call(&ping, 1)?;
                    visitor.call(&quit, 1)?;
                    visitor.await_close()
                })
            }
            Self::Query(command, lines) => {
                let command = request(command);
                timed(1, &mut || client.call(&command, lines))
            }
            Self::HoldConnections(count) => {
                // Redis admits 10,000 clients by default.
                drop((holder, client));
                let subscribers = (0..count).map(|number| {
                    let mut subscriber = Client::connect(server)?;
                    subscriber.hold("SUBSCRIBE", "", number..number + 1)?;
                    Ok(subscriber)
                });
                bytes_each(count, &mut subscribers.collect::<Result<Vec<_>>>()?)
            }
            Self::HoldSubscriptions(count) => {
                client.hold("SUBSCRIBE", "", 0..count)?;
                bytes_each(count, &mut [client])
            }
        }
    }
}

fn rounds_per_second(duration: Duration, round: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
    let (started, mut rounds) = (Instant::now(), 0.0);
    while started.elapsed() < duration {
        round()?;
        rounds += 1.0;
    }
    Ok(rounds / started.elapsed().as_secs_f64())
}

struct Client {
    /// Its buffer is not zeroed, a cost that would count against every new connection.
    reader: BufReader<TcpStream>,
}

impl Client {
    fn connect(server: &Running) -> Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let reader = BufReader::with_capacity(64 << 10, stream);
        Ok(Self { reader })
    }

    /// Sends requests and waits for exactly this many lines, none of them an error.
    fn call(&mut self, requests: &[u8], lines: usize) -> Result<()> {
        self.reader.get_mut().write_all(requests)?;
        let mut seen = 0;
        while seen < lines {
            let reply = self.reader.fill_buf().context("no answer")?;
            let count = reply.len();
            ensure!(count > 0, "the server closed the connection");
            ensure!(
                memchr::memchr(b'-', reply).is_none(),
                "{}",
                reply.escape_ascii()
            );
            seen += memchr::memchr_iter(b'\n', reply).count();
            self.reader.consume(count);
        }
        ensure!(seen == lines, "the answer has {seen} lines, not {lines}");
        Ok(())
    }

    /// Closing first would leave this port in TIME_WAIT, and a fast server would then be slowed by
    /// the kernel's search for a free one.
    fn await_close(mut self) -> Result<()> {
        let rest = self.reader.fill_buf().context("the server did not close")?;
        ensure!(rest.is_empty(), "{}", rest.escape_ascii());
        Ok(())
    }

    fn hold(&mut self, verb: &str, suffix: &str, numbers: std::ops::Range<usize>) -> Result<()> {
        let names: Vec<_> = numbers.map(|n| format!("held.{n:07}{suffix}")).collect();
        names.chunks(1000).try_for_each(|names| {
            let command = request(&format!("{verb} {}", names.join(" ")));
            self.call(&command, names.len() * ACK_LINES)
        })
    }
}

fn request(command: &str) -> Vec<u8> {
    let mut request = Vec::new();
    let mut writer = Writer::new(&mut request, Protocol::Resp2);
    writer.array(command.split(' ').count());
    command.split(' ').fold(&mut writer, Writer::bulk);
    request
}

fn resident_bytes(server: &Running) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid()))?;
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "VmRSS:");
    Ok(words
        .nth(1)
        .context("the server has gone")?
        .parse::<f64>()?
        * 1024.0)
}
