//! Redis's Pub/Sub as one thread runs it: a command at a time, by plain scans.

use std::collections::BTreeSet;
use std::mem;

use crate::common::{array, bulk};
use crate::option_model::OptionModel;
use crate::rig::Client;
use crate::transcript::Transcript;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Channel,
    Pattern,
    Shard,
}

pub type Name = &'static str;

#[derive(Clone, Debug)]
pub enum Command {
    Subscribe(Family, Vec<Name>),
    Unsubscribe(Family, Vec<Name>),
    Publish(Family, Name, Vec<u8>),
    Channels(Family, Option<Name>),
    NumSub(Family, Vec<Name>),
    NumPat,
    Ping(Option<Vec<u8>>),
    Hello(u8),
    Reset,
    Multi,
    Exec,
    Discard,
    Quit,
    /// An empty line or array, which gets no reply.
    Nothing,
    /// A request that is refused in any state, and the error.
    Invalid(&'static [&'static str], &'static str),
    /// Bytes of which the last makes a protocol error, and that error.
    Malformed(&'static str, &'static str),
}

/// What a request has to do with subscriptions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Change,
    /// A publish or a query.
    Observer,
    Other,
}

impl Command {
    fn role(&self) -> Role {
        match self {
            Self::Subscribe(..) | Self::Unsubscribe(..) | Self::Reset => Role::Change,
            Self::Publish(..) | Self::Channels(..) | Self::NumSub(..) | Self::NumPat => {
                Role::Observer
            }
            Self::Invalid(["PUBLISH", ..], _) => Role::Observer,
            _ => Role::Other,
        }
    }
}

impl Family {
    pub fn verb(self, stem: &str) -> String {
        ["", "p", "s"][self as usize].to_owned() + stem
    }

    pub fn query(self, stem: &str) -> String {
        ["", "", "shard"][self as usize].to_owned() + stem
    }
}

#[derive(Default)]
struct Session {
    resp3: bool,
    subscriptions: [BTreeSet<Name>; 3],
    queued: Option<Vec<Command>>,
    doomed: bool,
}

impl Session {
    fn names(&self, family: Family) -> &BTreeSet<Name> {
        &self.subscriptions[family as usize]
    }

    fn count(&self, family: Family) -> usize {
        match family {
            Family::Shard => self.names(family).len(),
            _ => self.names(Family::Channel).len() + self.names(Family::Pattern).len(),
        }
    }

    fn is_restricted(&self) -> bool {
        !self.resp3 && self.subscriptions.iter().any(|names| !names.is_empty())
    }

    fn push(&self, mut array: Vec<u8>) -> Vec<u8> {
        array[0] = if self.resp3 { b'>' } else { b'*' };
        array
    }

    /// An ack up to its count.
    fn ack(&self, verb: &str, name: Option<Name>) -> Vec<u8> {
        let null = if self.resp3 { "_\r\n" } else { "$-1\r\n" };
        self.push([b"*3\r\n".into(), bulk(verb), name.map_or(null.into(), bulk)].concat())
    }
}

#[derive(Default)]
pub struct Connection {
    session: Session,
    pub output: Transcript,
    /// Its messages to itself, which wait for the end of the reply.
    deferred: Transcript,
    pub closed: bool,
}

impl Connection {
    pub fn is_queuing(&self) -> bool {
        self.session.queued.is_some()
    }

    /// Of the request that is about to be handled.
    pub fn role(&self, command: &Command) -> Role {
        let (Command::Exec, Some(queued)) = (command, &self.session.queued) else {
            return command.role();
        };
        let is_queued = |&role: &Role| queued.iter().any(|command| command.role() == role);
        let role = [Role::Observer, Role::Change].into_iter().find(is_queued);
        role.filter(|_| !self.session.doomed).unwrap_or(Role::Other)
    }
}

pub struct Model {
    pub connections: Vec<Connection>,
    pub options: OptionModel,
}

impl Model {
    pub fn new(clients: usize) -> Self {
        let connections = (0..clients).map(|_| Connection::default()).collect();
        let options = OptionModel::default();
        Self {
            connections,
            options,
        }
    }

    pub fn disconnect(&mut self, client: Client) {
        self.connections[client].session = Session::default();
        self.connections[client].closed = true;
        self.review_watches();
    }

    pub fn handle(&mut self, client: Client, command: &Command) {
        use Command::*;
        let me = &mut self.connections[client];
        if me.closed {
            return;
        }
        match (refusal(&me.session, command), command) {
            (Some(error), Exec) => (me.output).exactly(format!(
                "-EXECABORT Transaction discarded because of: {error}\r\n"
            )),
            (Some(error), _) => {
                me.session.doomed = me.session.queued.is_some();
                me.output.exactly(format!("-ERR {error}\r\n"));
            }
            (None, Multi | Exec | Discard | Reset | Quit | Nothing | Malformed(..)) => {
                self.run(client, command);
            }
            (None, _) => match &mut me.session.queued {
                Some(queued) => {
                    queued.push(command.clone());
                    me.output.exactly("+QUEUED\r\n");
                }
                None => self.run(client, command),
            },
        }
        let me = &mut self.connections[client];
        me.output.append(mem::take(&mut me.deferred));
    }

    fn run(&mut self, client: Client, command: &Command) {
        self.answer(client, command);
        if let Command::Subscribe(Family::Pattern, names) = command {
            for name in names.iter().filter(|name| name.ends_with("[]watch")) {
                self.options.begin_watch(client, name);
            }
        }
        if command.role() == Role::Change {
            self.review_watches();
        }
    }

    fn review_watches(&mut self) {
        let channels = self.names(Family::Channel);
        let patterns = |client: Client| self.connections[client].session.names(Family::Pattern);
        (self.options).review(&channels, |client, name| patterns(client).contains(name));
    }

    fn answer(&mut self, client: Client, command: &Command) {
        let me = &mut self.connections[client];
        let (session, output) = (&mut me.session, &mut me.output);
        let reply: Vec<u8> = match *command {
            Command::Subscribe(family, ref names) => {
                for &name in names {
                    session.subscriptions[family as usize].insert(name);
                    output.exactly(session.ack(&family.verb("subscribe"), Some(name)));
                    output.exactly(integer(session.count(family)));
                }
                return;
            }
            Command::Unsubscribe(family, ref names) => return unsubscribe(me, family, names),
            Command::Publish(family, channel, ref payload) => {
                integer(self.publish(client, family, channel, payload))
            }
            Command::Channels(family, filter) => {
                let mut names = self.names(family);
                names.retain(|name| filter.is_none_or(|glob| matches(glob, name)));
                let output = &mut self.connections[client].output;
                output.exactly(format!("*{}\r\n", names.len()));
                return output.in_any_order(names.iter().map(bulk).collect(), Vec::new());
            }
            Command::NumSub(family, ref names) => {
                let mut reply = format!("*{}\r\n", 2 * names.len()).into_bytes();
                for name in names {
                    let has = |c: &&Connection| c.session.names(family).contains(name);
                    reply.extend(bulk(name));
                    reply.extend(integer(self.connections.iter().filter(has).count()));
                }
                reply
            }
            Command::NumPat => integer(self.names(Family::Pattern).len()),
            Command::Ping(ref text) if session.is_restricted() => {
                array(&[&b"pong"[..], text.as_deref().unwrap_or_default()])
            }
            Command::Ping(ref text) => text.as_ref().map_or("+PONG\r\n".into(), bulk),
            Command::Hello(version) => {
                session.resp3 = version == 3;
                hello(version, client)
            }
            Command::Reset => {
                *session = Session::default();
                "+RESET\r\n".into()
            }
            Command::Multi if session.queued.is_some() => {
                "-ERR MULTI calls can not be nested\r\n".into()
            }
            Command::Multi => {
                (session.queued, session.doomed) = (Some(Vec::new()), false);
                "+OK\r\n".into()
            }
            Command::Exec => match session.queued.take() {
                None => "-ERR EXEC without MULTI\r\n".into(),
                Some(_) if session.doomed => {
                    "-EXECABORT Transaction discarded because of previous errors.\r\n".into()
                }
                Some(queued) => return self.exec(client, &queued),
            },
            Command::Discard => match session.queued.take() {
                None => "-ERR DISCARD without MULTI\r\n".into(),
                Some(_) => "+OK\r\n".into(),
            },
            Command::Quit => {
                self.disconnect(client);
                "+OK\r\n".into()
            }
            Command::Malformed(_, error) => {
                self.disconnect(client);
                format!("-ERR Protocol error: {error}\r\n").into()
            }
            Command::Nothing | Command::Invalid(..) => return,
        };
        self.connections[client].output.exactly(reply);
    }

    fn exec(&mut self, client: Client, queued: &[Command]) {
        let header = format!("*{}\r\n", queued.len());
        self.connections[client].output.exactly(header);
        for command in queued {
            match command {
                Command::Subscribe(Family::Shard, _) => (self.connections[client].output)
                    .exactly("-ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client\r\n"),
                _ => self.run(client, command),
            }
        }
    }

    fn publish(&mut self, sender: Client, family: Family, channel: Name, payload: &[u8]) -> usize {
        let mut deliveries = 0;
        for (client, connection) in self.connections.iter_mut().enumerate() {
            let session = &connection.session;
            let output = match client == sender {
                true => &mut connection.deferred,
                false => &mut connection.output,
            };
            let frame = |head: &[&[u8]]| {
                session.push(array(&[head, &[channel.as_bytes(), payload]].concat()))
            };
            if session.names(family).contains(channel) {
                output.exactly(frame(&[family.verb("message").as_bytes()]));
                deliveries += 1;
            }
            let pmessages: Vec<_> = (session.names(Family::Pattern).iter())
                .filter(|glob| family == Family::Channel && matches(glob, channel))
                .map(|glob| frame(&[b"pmessage", glob.as_bytes()]))
                .collect();
            deliveries += pmessages.len();
            output.in_any_order(pmessages, Vec::new());
        }
        for name in self.names(Family::Pattern) {
            let glob = name.split_once("[]group=").map(|(glob, _)| glob);
            if family == Family::Channel && glob.is_some_and(|glob| matches(glob, channel)) {
                let members = self.subscribers(name);
                self.options.publish(name, channel, payload, members);
                deliveries += 1;
            }
        }
        deliveries
    }

    fn subscribers(&self, pattern: Name) -> Vec<Client> {
        let has = |&it: &Client| {
            self.connections[it]
                .session
                .names(Family::Pattern)
                .contains(pattern)
        };
        (0..self.connections.len()).filter(has).collect()
    }

    fn names(&self, family: Family) -> BTreeSet<Name> {
        let each = self.connections.iter().map(|c| c.session.names(family));
        each.flatten().copied().collect()
    }
}

fn refusal(session: &Session, command: &Command) -> Option<String> {
    let name = match *command {
        Command::Invalid(_, error) => return Some(error.into()),
        _ if !session.is_restricted() => return None,
        Command::Publish(family, ..) => family.verb("publish"),
        Command::Channels(family, _) => format!("pubsub|{}", family.query("channels")),
        Command::NumSub(family, _) => format!("pubsub|{}", family.query("numsub")),
        Command::NumPat => "pubsub|numpat".into(),
        Command::Hello(_) => "hello".into(),
        Command::Multi => "multi".into(),
        Command::Exec => "exec".into(),
        Command::Discard => "discard".into(),
        _ => return None,
    };
    Some(format!(
        "Can't execute '{name}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
         are allowed in this context"
    ))
}

fn unsubscribe(me: &mut Connection, family: Family, names: &[Name]) {
    let (session, verb) = (&mut me.session, family.verb("unsubscribe"));
    let mut leave = |names: Vec<Option<Name>>, session: &mut Session| {
        let (mut acks, mut counts) = (Vec::new(), Vec::new());
        for name in names {
            session.subscriptions[family as usize].retain(|&kept| Some(kept) != name);
            acks.push(session.ack(&verb, name));
            counts.push(integer(session.count(family)));
        }
        me.output.in_any_order(acks, counts);
    };
    match (names, session.names(family).clone()) {
        ([], all) if all.is_empty() => leave(vec![None], session),
        ([], all) => leave(all.into_iter().map(Some).collect(), session),
        _ => names.iter().for_each(|&n| leave(vec![Some(n)], session)),
    }
}

fn hello(version: u8, id: Client) -> Vec<u8> {
    let header = if version == 3 { "%7\r\n" } else { "*14\r\n" };
    let text = |words: &str| words.split(' ').flat_map(bulk).collect();
    let parts: [Vec<u8>; 7] = [
        header.into(),
        text("server redis version 7.2.0 proto"),
        integer(version.into()),
        text("id"),
        integer(id),
        text("mode standalone role master modules"),
        "*0\r\n".into(),
    ];
    parts.concat()
}

fn integer(value: usize) -> Vec<u8> {
    format!(":{value}\r\n").into()
}

/// Only `*` and `?`: the whole glob language has tests of its own.
pub fn matches(glob: &str, name: &str) -> bool {
    fn rest_matches(glob: &[u8], name: &[u8]) -> bool {
        match (glob, name) {
            ([b'*', glob @ ..], _) => (0..=name.len()).any(|at| rest_matches(glob, &name[at..])),
            ([a, glob @ ..], [b, name @ ..]) => (a == b || *a == b'?') && rest_matches(glob, name),
            _ => glob.is_empty() && name.is_empty(),
        }
    }
    // In Redis not even `*` matches the empty name.
    name.is_empty() == glob.is_empty() && rest_matches(glob.as_bytes(), name.as_bytes())
}
