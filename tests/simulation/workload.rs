//! Invents what a connection sends. There are few names, so that connections meet often.

use std::ops::Range;

use fastrand::Rng;

use crate::common::array;
use crate::model::{Command, Family, Name};
use crate::real_time::tag;
use crate::rig::Client;
use crate::seeds::pick;

const LONG_NAME: Name = "news:a-name-that-is-too-long-to-be-kept-inline-in-a-table";
const CHANNELS: &[Name] = &["a", "ab", "news:1", "b", "", LONG_NAME, "news:2", "a\r\n\0"];
const PATTERNS: &[Name] = &["a*", "*", "news:?", "*b", "a", "*s:*", "", "nothing*"];
pub const OPTION_PATTERNS: &[Name] = &[
    "a*[]group=g",
    "*[]watch",
    "*[]group=g",
    "a*",
    "ab[]watch",
    "*[]group=h",
    "news:?[]watch",
    "[]group=g",
];
const FAMILIES: &[Family] = &[
    Family::Channel,
    Family::Channel,
    Family::Pattern,
    Family::Shard,
];
/// Around these sizes the broker changes between copying, sharing and growing its buffers.
const THRESHOLDS: &[usize] = &[1 << 10, 8 << 10, 16 << 10, 64 << 10, 128 << 10, 256 << 10];
const INVALID: &[Command] = &[
    Command::Invalid(
        &["NOSUCH", "x"],
        "unknown command 'NOSUCH', with args beginning with: 'x' ",
    ),
    Command::Invalid(
        &["PUBLISH", "a"],
        "wrong number of arguments for 'publish' command",
    ),
];
const MALFORMED: &[Command] = &[
    Command::Malformed("*2147483648\r\n", "invalid multibulk length"),
    Command::Malformed("*2\r\n$4\r\nPING\r\n$-1\r\n", "invalid bulk length"),
    Command::Malformed("PUBLISH a \"open\r\n", "unbalanced quotes in request"),
];

#[derive(Default)]
pub struct Script {
    pub bytes: Vec<u8>,
    /// Each command with its place in the bytes.
    pub requests: Vec<(Command, Range<usize>)>,
}

/// What the connections of one run have in common.
pub struct Workload {
    names: usize,
    pub patterns: &'static [Name],
    /// How many of the thresholds payloads may reach.
    thresholds: usize,
    /// Most connections only listen, so that many are subscribed alike.
    pub is_crowded: bool,
}

impl Workload {
    pub fn new(rng: &mut Rng, is_crowded: bool) -> Self {
        Self {
            is_crowded,
            patterns: PATTERNS,
            names: rng.usize(1..=CHANNELS.len()),
            thresholds: pick(rng, &[0, 0, 0, 1, 2, 3, 4, THRESHOLDS.len()]),
        }
    }

    pub fn has_large_payloads(&self) -> bool {
        self.thresholds > 0
    }

    pub fn script(&self, rng: &mut Rng, client: Client) -> Script {
        let mut author = Author {
            workload: self,
            rng,
            client,
            script: Script::default(),
            uses_capitals: false,
        };
        author.write();
        author.script
    }
}

struct Author<'a> {
    workload: &'a Workload,
    rng: &'a mut Rng,
    client: Client,
    script: Script,
    uses_capitals: bool,
}

impl Author<'_> {
    fn write(&mut self) {
        if self.rng.bool() {
            self.add(Command::Hello(3));
        }
        if self.workload.is_crowded && self.client % 8 < 7 {
            let family = pick(self.rng, FAMILIES);
            let names = self.names(family, 1..4);
            return self.add(Command::Subscribe(family, names));
        }
        // Unbiased, most would subscribe early, and in RESP2 could then publish no more.
        let subscribing = pick(self.rng, &[0, 0, 40, 90, 90]);
        for _ in 0..self.rng.usize(1..30) {
            match self.rng.u8(..100) {
                0..8 => self.transaction(),
                8..70 if self.workload.is_crowded => self.publishes(),
                _ => self.action(subscribing),
            }
        }
        let last = match self.rng.u8(..8) {
            0 => Command::Quit,
            1 => self.one_of(MALFORMED),
            _ => return,
        };
        self.add(last);
        // What follows a close must have no effect.
        self.publishes();
    }

    fn transaction(&mut self) {
        self.add(Command::Multi);
        for _ in 0..self.rng.usize(..7) {
            self.action(35);
        }
        let end = match self.rng.u8(..8) {
            0 => Command::Discard,
            _ => Command::Exec,
        };
        self.add(end);
    }

    fn action(&mut self, subscribing_percent: u8) {
        let command = if self.rng.u8(..100) < subscribing_percent {
            let family = pick(self.rng, FAMILIES);
            match self.rng.u8(..10) {
                0..6 => Command::Subscribe(family, self.names(family, 1..4)),
                6..9 => Command::Unsubscribe(family, self.names(family, 0..3)),
                _ => Command::Ping(Some(self.payload())),
            }
        } else {
            let family = self.channel_family();
            match self.rng.u8(..100) {
                0..62 => return self.publishes(),
                62..68 => Command::NumSub(family, self.names(family, 0..4)),
                68..74 => return self.listings(family),
                74..78 => Command::NumPat,
                78..83 => Command::Ping(Some(self.payload())),
                83..86 => Command::Ping(None),
                86..92 => Command::Hello(self.rng.u8(2..=3)),
                92..95 => Command::Reset,
                95..97 => Command::Nothing,
                97..99 => self.one_of(INVALID),
                _ => self.one_of(&[Command::Multi, Command::Exec, Command::Discard]),
            }
        };
        self.add(command);
    }

    /// Eight listings in one read pause their connection.
    fn listings(&mut self, family: Family) {
        for _ in 0..pick(self.rng, &[1, 1, 1, 8, 11]) {
            let glob = self.names(Family::Pattern, 0..2).pop();
            self.add(Command::Channels(family, glob));
        }
    }

    /// A run to one channel, which the broker may match once and deliver as one.
    fn publishes(&mut self) {
        let mut family = self.channel_family();
        let channel = self.names(family, 1..2)[0];
        for _ in 0..pick(self.rng, &[1, 1, 1, 2, 3, 5, 12]) {
            if self.rng.u8(..10) == 0 {
                family = self.channel_family();
            }
            let payload = self.payload();
            self.add(Command::Publish(family, channel, payload));
        }
    }

    fn payload(&mut self) -> Vec<u8> {
        let bytes = match (self.rng.u8(..20), self.workload.thresholds) {
            (0, _) => return Vec::new(),
            (1..4, reach @ 1..) => {
                let threshold = pick(self.rng, &THRESHOLDS[..reach]);
                let spread = pick(self.rng, &[50, threshold / 2]);
                self.rng.usize(threshold - spread..threshold + spread)
            }
            _ => pick(self.rng, &[0, 3, 20, 100]) + self.rng.usize(..8),
        };
        // It looks like protocol, and its period is odd, so that a shifted copy differs.
        let filler = b"\r\n*3\r\n$1\r\n\0\xff'".repeat(bytes / 13 + 1);
        let tag = tag(self.client, self.script.requests.len());
        [tag.as_bytes(), &filler[..bytes]].concat()
    }

    fn channel_family(&mut self) -> Family {
        match self.rng.u8(..4) {
            0 => Family::Shard,
            _ => Family::Channel,
        }
    }

    fn names(&mut self, family: Family, count: Range<usize>) -> Vec<Name> {
        let names = match family {
            Family::Pattern => &self.workload.patterns[..self.workload.names],
            _ => &CHANNELS[..self.workload.names],
        };
        let count = self.rng.usize(count);
        (0..count).map(|_| pick(self.rng, names)).collect()
    }

    fn one_of(&mut self, commands: &[Command]) -> Command {
        commands[self.rng.usize(..commands.len())].clone()
    }

    fn add(&mut self, command: Command) {
        let mut words = words(&command);
        // Seldom, because a change of case ends a run.
        self.uses_capitals ^= self.rng.u8(..8) == 0;
        if let Some(name) = words.first_mut()
            && self.uses_capitals
        {
            name.make_ascii_uppercase();
        }
        let is_short = words.iter().all(|word| word.len() < 2000);
        let request = match command {
            Command::Malformed(bytes, _) => bytes.into(),
            _ if is_short && self.rng.u8(..10) == 0 => inline(&words),
            _ => array(&words),
        };
        let Script { bytes, requests } = &mut self.script;
        requests.push((command, bytes.len()..bytes.len() + request.len()));
        bytes.extend_from_slice(&request);
    }
}

fn words(command: &Command) -> Vec<Vec<u8>> {
    let (name, arguments, payload): (String, &[Name], _) = match command {
        Command::Subscribe(family, names) => (family.verb("subscribe"), names, None),
        Command::Unsubscribe(family, names) => (family.verb("unsubscribe"), names, None),
        Command::Publish(family, name, text) => (family.verb("publish"), &[*name], Some(text)),
        Command::Channels(family, glob) => {
            let name = format!("pubsub {}", family.query("channels"));
            (name, glob.as_slice(), None)
        }
        Command::NumSub(family, names) => {
            (format!("pubsub {}", family.query("numsub")), names, None)
        }
        Command::NumPat => ("pubsub numpat".into(), &[], None),
        Command::Ping(text) => ("ping".into(), &[], text.as_ref()),
        Command::Hello(version) => (format!("hello {version}"), &[], None),
        Command::Reset => ("reset".into(), &[], None),
        Command::Multi => ("multi".into(), &[], None),
        Command::Exec => ("exec".into(), &[], None),
        Command::Discard => ("discard".into(), &[], None),
        Command::Quit => ("quit".into(), &[], None),
        Command::Invalid(words, _) => (String::new(), words, None),
        Command::Nothing | Command::Malformed(..) => return Vec::new(),
    };
    let words = name.split_whitespace().chain(arguments.iter().copied());
    words.map(Vec::from).chain(payload.cloned()).collect()
}

fn inline(words: &[Vec<u8>]) -> Vec<u8> {
    let spell = |word: &Vec<u8>| match word.iter().all(u8::is_ascii_alphanumeric) {
        true if !word.is_empty() => word.escape_ascii().to_string(),
        _ => format!("\"{}\"", word.escape_ascii()),
    };
    let words: Vec<_> = words.iter().map(spell).collect();
    (words.join(" ") + "\r\n").into()
}
