//! One connection's state as of its latest parsed command.
//!
//! It decides what is legal and what each reply says. The delivery stage follows
//! later with the little that it needs: group membership and the protocol.

mod identity;
mod login;
mod options;
mod script;
mod subscriptions;
mod view;

use std::sync::Arc;
use std::time::Duration;

pub use identity::{Address, Identity};
pub(crate) use login::Login;
pub(crate) use options::{ClientCount, Options, Tracking, TrackingMode};
pub(crate) use script::{RunningScript, ScriptState};
pub(crate) use subscriptions::Subscriptions;
pub(crate) use view::ClientView;

use crate::catalog::Clearance;
use crate::output::ListingPermit;
use crate::resp::Protocol;

/// What EXEC will need in its batch for one command or argument, beyond the request.
const PLANNED_BYTES: usize = 256;

pub(crate) struct Session {
    pub identity: Identity,
    pub login: Login,
    /// Whether the connection has changed its user since it subscribed, and since the last reload.
    pub has_inherited_subscriptions: bool,
    pub protocol: Protocol,
    pub replies: ReplyMode,
    pub options: Options,
    /// Only for show: channels belong to no database.
    pub database: u32,
    pub name: Box<str>,
    pub library_name: Box<str>,
    pub library_version: Box<str>,
    pub subscriptions: Subscriptions,
    pub transaction: Transaction,
    pub script: Option<Box<RunningScript>>,
    /// For the listing that the connection is about to run, or to finish.
    pub permit: Option<Arc<ListingPermit>>,
    pub last_command: &'static str,
    /// In the process's uptime.
    pub connected_at: Duration,
    pub active_at: Duration,
}

/// What CLIENT REPLY has asked for. It mutes neither messages nor acks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplyMode {
    On,
    Off,
    /// Mutes this many commands, the current one included.
    Skip(u8),
}

#[derive(Default)]
pub(crate) enum Transaction {
    #[default]
    None,
    Queuing(Queue),
    /// A request was refused after MULTI, so EXEC will fail.
    Doomed,
    /// During EXEC, with the number of its commands.
    Executing(usize),
}

/// The requests after a MULTI, as they were sent.
#[derive(Default)]
pub(crate) struct Queue {
    pub requests: Vec<u8>,
    pub commands: usize,
    pub reports: usize,
    pub listings: usize,
    /// These two counts leave out publishes.
    pub arguments: usize,
    pub other_bytes: usize,
    /// What its EXEC needs.
    pub clearance: Clearance,
    pub needs_view: bool,
}

impl Session {
    pub fn new(identity: Identity, login: Login, now: Duration) -> Self {
        Self {
            identity,
            login,
            has_inherited_subscriptions: false,
            protocol: Protocol::default(),
            replies: ReplyMode::On,
            options: Options::default(),
            database: 0,
            name: Box::default(),
            library_name: Box::default(),
            library_version: Box::default(),
            subscriptions: Subscriptions::default(),
            transaction: Transaction::None,
            script: None,
            permit: None,
            last_command: "NULL",
            connected_at: now,
            active_at: now,
        }
    }

    /// RESP2 cannot tell a reply from a message, so a subscriber may use few commands.
    #[inline]
    pub fn is_in_subscribed_mode(&self) -> bool {
        self.protocol == Protocol::Resp2 && !self.subscriptions.is_empty()
    }

    /// Whether an EXEC or a script has begun and is not finished.
    #[inline]
    pub fn is_in_mid_command(&self) -> bool {
        self.transaction.is_executing() || self.script.is_some()
    }

    pub fn end_command(&mut self) {
        self.replies.end_command();
        self.permit = None;
        // As in Redis, CLIENT CACHING holds for the next command that is not CLIENT, or transaction.
        if let Some(tracking) = &mut self.options.tracking {
            tracking.has_exception &=
                self.last_command.starts_with("client|") || self.transaction.is_open();
        }
    }

    /// The commands inside a transaction count as its EXEC.
    pub fn set_last_command(&mut self, name: &'static str) {
        if !self.transaction.is_executing() {
            self.last_command = name;
        }
    }

    fn own_bytes(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.library_name.len() + self.library_version.len()
    }
}

impl ReplyMode {
    fn end_command(&mut self) {
        match self {
            Self::Skip(1) => *self = Self::On,
            Self::Skip(commands) => *commands -= 1,
            Self::On | Self::Off => {}
        }
    }
}

impl Queue {
    pub fn push(&mut self, request: &[u8]) {
        // Doubling a large queue would take much of the budget for nothing.
        let length = self.requests.len();
        if self.requests.capacity() - length < request.len() {
            let growth = length.min(64 << 10).max(length / 8);
            self.requests
                .reserve_exact(request.len().max(growth).max(256));
        }
        self.requests.extend_from_slice(request);
    }
}

impl Transaction {
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Queuing(_) | Self::Doomed)
    }

    #[inline]
    pub fn is_executing(&self) -> bool {
        matches!(self, Self::Executing(_))
    }

    #[inline]
    pub fn queued_bytes(&self) -> usize {
        match self {
            Self::Queuing(queue) => queue.requests.len(),
            _ => 0,
        }
    }

    /// The memory that it keeps now, and that running it will take.
    #[inline]
    pub fn footprint(&self) -> usize {
        let Self::Queuing(queue) = self else {
            return 0;
        };
        queue.requests.capacity() + (queue.commands + queue.arguments) * PLANNED_BYTES
    }
}
