//! A small Pub/Sub server that speaks RESP and NATS, and misbehaves at one chosen publish.
//!
//! It shares no code with the load generator, so that a mistake cannot cancel itself out.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub const PASSWORD: &str = "sesame";

/// What the mock does to the chosen publish.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    Drop,
    /// Drop it and all that follow.
    DropTheRest,
    Duplicate,
    /// Deliver it after the next one.
    Delay,
    /// Deliver it to the other subscribers as well.
    Broadcast,
    DisconnectSubscriber,
    /// Answer it with an error.
    Refuse,
    /// Do nothing at all for a while.
    Stall(Duration),
}

pub struct Mock {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

/// What the mock has seen.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub published: u64,
    pub delivered: u64,
    pub pongs: u64,
}

struct State {
    fault: Fault,
    fault_at: u64,
    counts: Counts,
    subscriptions: Vec<Subscription>,
    delayed: Option<(String, Vec<u8>)>,
}

struct Subscription {
    topic: String,
    dialect: Dialect,
    socket: Arc<TcpStream>,
}

#[derive(Clone)]
enum Dialect {
    Resp { push_marker: char },
    Nats { id: String },
}

impl Mock {
    /// Listens on a free port. The fault strikes publish number `fault_at`, counted from 1.
    pub fn start(fault: Fault, fault_at: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            port: listener.local_addr().unwrap().port(),
            state: Arc::new(Mutex::new(State {
                fault,
                fault_at,
                counts: Counts::default(),
                subscriptions: Vec::new(),
                delayed: None,
            })),
        };
        let state = mock.state.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve(Arc::new(socket), &state));
            }
        });
        mock
    }

    pub fn counts(&self) -> Counts {
        self.state.lock().unwrap().counts
    }
}

fn serve(socket: Arc<TcpStream>, state: &Mutex<State>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut reader = BufReader::new(&*socket);
    let mut push_marker = '*';
    loop {
        let (words, payload) = read_command(&mut reader)?;
        let mut state = state.lock().unwrap();
        let mut subscribe = |topic: &str, dialect| {
            state.subscriptions.push(Subscription {
                topic: topic.into(),
                dialect,
                socket: socket.clone(),
            });
        };
        let reply = match Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["AUTH", .., PASSWORD] => "+OK\r\n".into(),
            ["AUTH", ..] => "-WRONGPASS \x1b[2Jgo away\r\n".into(),
            ["HELLO", "3"] => {
                push_marker = '>';
                "%1\r\n$5\r\nproto\r\n:3\r\n".into()
            }
            ["PING"] => "+PONG\r\n".into(),
            [verb @ ("SUBSCRIBE" | "PSUBSCRIBE"), topic] => {
                subscribe(topic, Dialect::Resp { push_marker });
                let (verb, topic) = (bulk(&verb.to_lowercase()), bulk(topic));
                format!("{push_marker}3\r\n{verb}{topic}:1\r\n")
            }
            ["PUBLISH", channel] => match state.publish(channel, payload) {
                Some(receivers) => format!(":{receivers}\r\n"),
                None => "-NOPERM not now\r\n".into(),
            },
            ["nats", "CONNECT", _] => "INFO {}\r\n".into(),
            ["nats", "PING"] => "PONG\r\n".into(),
            ["nats", "PONG"] => {
                state.counts.pongs += 1;
                String::new()
            }
            ["nats", "SUB", topic, id] => {
                subscribe(topic, Dialect::Nats { id: id.into() });
                String::new()
            }
            ["nats", "PUB", channel, _] => match state.publish(channel, payload) {
                None => "-ERR 'not now'\r\n".into(),
                Some(_) if state.counts.published == state.fault_at => state.ping_subscribers(),
                Some(_) => String::new(),
            },
            _ => panic!("unknown command {words:?}"),
        };
        (&*socket).write_all(reply.as_bytes())?;
    }
}

/// Returns a command's words and its payload, if any. A NATS command starts with the word `nats`.
fn read_command(reader: &mut impl BufRead) -> io::Result<(Vec<String>, Vec<u8>)> {
    let line = read_line(reader)?;
    let mut words = Vec::new();
    let mut payload = Vec::new();
    if let Some(count) = line.strip_prefix('*') {
        for position in 0..count.parse().unwrap() {
            let length = read_line(reader)?;
            let bytes = read_counted(reader, &length[1..])?;
            if position == 2 && words[0] == "PUBLISH" {
                payload = bytes;
            } else {
                words.push(String::from_utf8(bytes).unwrap());
            }
        }
    } else {
        words.extend(format!("nats {line}").split(' ').map(String::from));
        if words[1] == "PUB" {
            payload = read_counted(reader, &words[3])?;
        }
    }
    Ok((words, payload))
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let line = reader.lines().next();
    line.unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
}

fn read_counted(reader: &mut impl Read, length: &str) -> io::Result<Vec<u8>> {
    let length: usize = length.parse().unwrap();
    let mut bytes = vec![0; length + 2];
    reader.read_exact(&mut bytes)?;
    assert_eq!(bytes.split_off(length), b"\r\n");
    Ok(bytes)
}

fn bulk(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

impl State {
    /// Returns the number of receivers, or `None` to refuse.
    fn publish(&mut self, channel: &str, payload: Vec<u8>) -> Option<u64> {
        self.counts.published += 1;
        let delivered_before = self.counts.delivered;
        let is_on_cue = self.counts.published == self.fault_at;
        match self.fault {
            Fault::DropTheRest if self.counts.published >= self.fault_at => return Some(0),
            _ if !is_on_cue => {}
            Fault::None | Fault::DropTheRest => {}
            Fault::Drop => return Some(0),
            Fault::Refuse => return None,
            Fault::Delay => {
                self.delayed = Some((channel.into(), payload));
                return Some(0);
            }
            Fault::Duplicate => self.deliver(channel, &payload, true),
            Fault::Broadcast => self.deliver(channel, &payload, false),
            Fault::DisconnectSubscriber => {
                let victim = self.subscriptions.remove(0);
                victim.socket.shutdown(Shutdown::Both).unwrap();
            }
            Fault::Stall(length) => thread::sleep(length),
        }
        self.deliver(channel, &payload, true);
        if let Some((channel, payload)) = self.delayed.take() {
            self.deliver(&channel, &payload, true);
        }
        Some(self.counts.delivered - delivered_before)
    }

    /// Delivers to the subscriptions that match the channel, or to those that do not.
    fn deliver(&mut self, channel: &str, payload: &[u8], to_matching: bool) {
        for subscription in &self.subscriptions {
            if subscription.matches(channel) == to_matching {
                let head = subscription.head(channel, payload.len());
                let frame = [head.as_bytes(), payload, b"\r\n"].concat();
                let written = (&*subscription.socket).write_all(&frame);
                self.counts.delivered += u64::from(written.is_ok());
            }
        }
    }

    /// Returns the same ping, for the publisher.
    fn ping_subscribers(&self) -> String {
        for subscription in &self.subscriptions {
            (&*subscription.socket).write_all(b"PING\r\n").unwrap();
        }
        "PING\r\n".into()
    }
}

impl Subscription {
    fn matches(&self, channel: &str) -> bool {
        match self.topic.strip_suffix('*') {
            Some(prefix) => channel.starts_with(prefix),
            None => channel == self.topic,
        }
    }

    fn head(&self, channel: &str, length: usize) -> String {
        match &self.dialect {
            Dialect::Nats { id } => format!("MSG {channel} {id} {length}\r\n"),
            Dialect::Resp { push_marker } => {
                let opening = if self.topic.ends_with('*') {
                    format!("4\r\n{}{}", bulk("pmessage"), bulk(&self.topic))
                } else {
                    format!("3\r\n{}", bulk("message"))
                };
                format!("{push_marker}{opening}{}${length}\r\n", bulk(channel))
            }
        }
    }
}
