//! Work other than publishing: churn, new connections, queries, and holding subscriptions.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use corecast::resp::{Protocol, Writer};

use crate::servers::Running;

/// The channels, and the patterns, that another client holds during a timed chore.
const BACKGROUND: usize = 10_000;
const ACK_LINES: usize = 6;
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
    pub fn run(self, server: &Running, duration: Duration) -> Result<f64> {
        let mut holder = Client::connect(server)?;
        let mut client = Client::connect(server)?;
        let before_bytes = resident_bytes(server)?;
        let bytes_each = |count| {
            std::thread::sleep(SETTLE);
            Ok((resident_bytes(server)? - before_bytes) / count as f64)
        };
        let mut timed = |operations: usize, round: &mut dyn FnMut() -> Result<()>| {
            holder.hold("SUBSCRIBE", "", 0..BACKGROUND)?;
            holder.hold("PSUBSCRIBE", ".*", 0..BACKGROUND)?;
            let (started, mut rounds) = (Instant::now(), 0);
            while started.elapsed() < duration {
                round()?;
                rounds += 1;
            }
            Ok((rounds * operations) as f64 / started.elapsed().as_secs_f64())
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
            Self::Connect => timed(1, &mut || {
                let mut visitor = Client::connect(server)?;
                visitor.call(&request("PING"), 1)?;
                visitor.call(&request("QUIT"), 1)
            }),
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
                    Ok(subscriber.stream)
                });
                let _open = subscribers.collect::<Result<Vec<_>>>()?;
                bytes_each(count)
            }
            Self::HoldSubscriptions(count) => {
                client.hold("SUBSCRIBE", "", 0..count)?;
                bytes_each(count)
            }
        }
    }
}

struct Client {
    stream: TcpStream,
    buffer: Vec<u8>,
}

impl Client {
    fn connect(server: &Running) -> Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        let buffer = vec![0; 64 << 10];
        Ok(Self { stream, buffer })
    }

    /// Sends requests and waits for exactly this many lines, none of them an error.
    fn call(&mut self, requests: &[u8], lines: usize) -> Result<()> {
        self.stream.write_all(requests)?;
        let mut seen = 0;
        while seen < lines {
            let count = self.stream.read(&mut self.buffer)?;
            let reply = &self.buffer[..count];
            ensure!(count > 0, "the server closed the connection");
            ensure!(
                memchr::memchr(b'-', reply).is_none(),
                "{}",
                reply.escape_ascii()
            );
            seen += memchr::memchr_iter(b'\n', reply).count();
        }
        ensure!(seen == lines, "the answer has {seen} lines, not {lines}");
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
