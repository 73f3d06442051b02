//! One connection's state as of its latest parsed command.
//!
//! It decides what is legal and what each reply says. The deliver stage follows
//! later with the little that it needs: group membership and the protocol.

mod subscriptions;

pub use subscriptions::Subscriptions;

use crate::resp::Protocol;

#[derive(Default)]
pub struct Session {
    /// The number that HELLO reports. Unlike a slot it is never reused.
    pub id: u64,
    pub protocol: Protocol,
    pub name: Box<[u8]>,
    pub subscriptions: Subscriptions,
    pub transaction: Transaction,
}

#[derive(Default)]
pub enum Transaction {
    #[default]
    None,
    /// After MULTI: the requests as they were sent, and their number.
    Queuing(Vec<u8>, usize),
    /// A request was refused after MULTI, so EXEC will fail.
    Doomed,
    Executing,
}

impl Session {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }

    /// RESP2 cannot tell a reply from a message, so a subscriber may use few commands.
    #[inline]
    pub fn is_in_subscribed_mode(&self) -> bool {
        self.protocol == Protocol::Resp2 && !self.subscriptions.is_empty()
    }
}

impl Transaction {
    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Queuing(..) | Self::Doomed)
    }
}
