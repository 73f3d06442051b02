//! What requests mean.
//!
//! A command runs once, on its connection's core, as it is parsed. It updates
//! the session and plans its reply and its effects in the current batch. It
//! touches no other connection and no routing table.

mod connection;
mod dispatch;
mod error;
mod pubsub;
mod table;
mod transaction;

pub use dispatch::{Stop, run_requests};

use crate::client::Session;
use crate::pipeline::{BatchBuilder, ClientId};
use crate::resp::{Span, Writer};

use error::Error;

/// The connection on whose behalf commands run.
pub struct Context<'a> {
    pub client: ClientId,
    pub session: &'a mut Session,
    pub batch: &'a mut BatchBuilder,
}

impl Context<'_> {
    fn reply(&mut self, write: impl for<'w, 'b> FnOnce(&'w mut Writer<'b>) -> &'w mut Writer<'b>) {
        let protocol = self.session.protocol;
        self.batch
            .reply(self.client, protocol, |out| _ = write(out));
    }

    fn reply_ok(&mut self) {
        self.reply(|out| out.status("OK"));
    }

    fn reply_error(&mut self, error: &Error) {
        self.reply(|out| out.error(&error.to_bytes()));
    }
}

/// A request's words after the command's name. The table has checked their number.
#[derive(Clone, Copy)]
struct Arguments<'a> {
    input: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Iterator for Arguments<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        Some(self.spans.split_off_first()?.of(self.input))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.spans.len(), Some(self.spans.len()))
    }
}

impl ExactSizeIterator for Arguments<'_> {}

impl<'a> Arguments<'a> {
    fn get(&self, index: usize) -> &'a [u8] {
        self.spans[index].of(self.input)
    }
}
