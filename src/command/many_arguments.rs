//! Keeps a command with very many arguments from stalling everybody: it is refused past a limit,
//! or does its work in slices.

use std::iter;

use super::{ALLOWANCE, Arguments, Context, Error, Wait, handlers, permission};
use crate::catalog::{Command, Traits};
use crate::resp::{Span, parse_bulk};

/// The most subscriptions that one slice changes. A slice uses up its connection's allowance.
pub const SLICE_NAMES: usize = 10_000;
pub const NAME_COST: usize = ALLOWANCE / SLICE_NAMES;
const SLICE_BYTES: usize = ALLOWANCE;
/// For a command that takes a list, and for all such commands of one transaction.
pub const MAX_LIST: usize = 100_000;
/// For any other command.
const MAX_ARGUMENTS: usize = 1024;
/// For a command that neither publishes nor is sliced, and for all such work of one transaction.
/// The reply may repeat it.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// What is left to do of a sliced command.
pub struct Remainder {
    command: &'static Command,
    /// Bulk strings. With none, the command is run again without arguments.
    names: Vec<u8>,
    next: usize,
}

pub fn check(command: &Command, arguments: Arguments) -> Result<(), Error> {
    let most = if command.is(Traits::MANY_ARGUMENTS) {
        MAX_LIST
    } else {
        MAX_ARGUMENTS
    };
    if command.is(Traits::SLICED | Traits::PUBLISH) {
        Ok(())
    } else if arguments.len() > most {
        Err(Error::TooManyArguments(command.name, most))
    } else if arguments.map(<[u8]>::len).sum::<usize>() > MAX_REQUEST_BYTES {
        Err(Error::ArgumentsTooLong(command.name))
    } else {
        Ok(())
    }
}

/// Runs the first slice of a command, or all of it inside a transaction.
pub fn begin(cx: &mut Context, command: &'static Command, all: Arguments) -> Result<(), Error> {
    let length = match cx.session.transaction.is_executing() {
        true => all.len(),
        false => slice(all.spans.iter().copied()).count(),
    };
    let (spans, later) = all.spans.split_at(length);
    let names = match (spans.last(), later.last()) {
        (Some(done), Some(last)) => &all.input[done.end + 2..last.end + 2],
        _ => &[],
    };
    let is_unfinished = run_slice(cx, command, Arguments { spans, ..all })?;
    if is_unfinished || !names.is_empty() {
        let names = names.to_vec();
        Remainder {
            command,
            names,
            next: 0,
        }
        .postpone(cx);
    }
    Ok(())
}

impl Remainder {
    pub fn bytes(&self) -> usize {
        self.names.capacity()
    }

    /// Runs the next slice. An error ends the command.
    pub fn resume(mut self, cx: &mut Context) -> Result<(), Error> {
        let name_at = |start| parse_bulk(&self.names, start, usize::MAX).ok().flatten();
        let names = iter::successors(name_at(self.next), |name| name_at(name.end + 2));
        let spans = Vec::from_iter(slice(names));
        let arguments = Arguments {
            input: &self.names,
            name: self.command.name.as_bytes(),
            spans: &spans,
        };
        // The user's rights may have changed since the slice before.
        permission::check(cx, self.command, arguments)?;
        let is_unfinished = run_slice(cx, self.command, arguments)?;
        self.next = spans.last().map_or(0, |name| name.end + 2);
        if is_unfinished || self.next < self.names.len() {
            self.postpone(cx);
        }
        Ok(())
    }

    fn postpone(self, cx: &mut Context) {
        cx.pause(Wait::Slice(Box::new(self)));
    }
}

/// Returns whether the command has asked to be run again.
fn run_slice(cx: &mut Context, command: &Command, arguments: Arguments) -> Result<bool, Error> {
    handlers::handle(cx, command, arguments)?;
    Ok(std::mem::take(&mut cx.has_more_to_leave))
}

fn slice(names: impl Iterator<Item = Span>) -> impl Iterator<Item = Span> {
    let mut bytes = 0;
    names.take(SLICE_NAMES).take_while(move |name| {
        let has_room = bytes < SLICE_BYTES;
        bytes += name.len();
        has_room
    })
}
