//! The reading side of one connection, from its first byte to its disconnect.

use std::io::ErrorKind;
use std::mem;

use super::Socket;
use super::read_buffer::{CARRY_BYTES, READ_BYTES, ReadBuffer};
use crate::client::Session;
use crate::command::{Context, Stop, run_requests};
use crate::pipeline::{BatchBuilder, ClientId};
use crate::resp::{Progress, Span};
use crate::routing::{GroupId, Kind};

/// A disconnect is spread over several batches, so that a huge one delays nobody.
const LEAVES_PER_BATCH: usize = 1024;

pub struct Connection<S> {
    pub socket: S,
    session: Session,
    state: State,
    in_ready_queue: bool,
    /// No further event will come, so the socket is read until it ends.
    hung_up: bool,
}

enum State {
    /// Holds the start of a request, if one is incomplete.
    Reading(Vec<u8>),
    /// A request too long to be carried from read to read grows in a buffer of its own.
    ReadingLarge(Box<(Vec<u8>, Progress)>),
    /// Its disconnect has yet to be sequenced.
    Closing,
    Leaving(Box<dyn Iterator<Item = (Kind, GroupId)>>),
    Retired,
}

/// What a read says about the socket.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Supply {
    More,
    Drained,
    Ended,
}

impl<S: Socket> Connection<S> {
    pub fn new(socket: S, id: u64) -> Self {
        Self {
            socket,
            session: Session::new(id),
            state: State::Reading(Vec::new()),
            in_ready_queue: false,
            hung_up: false,
        }
    }

    /// Returns whether the connection must now be put in the ready queue.
    pub fn mark_ready(&mut self) -> bool {
        !matches!(self.state, State::Retired) && !mem::replace(&mut self.in_ready_queue, true)
    }

    pub fn hang_up(&mut self) {
        self.hung_up = true;
    }

    pub fn evict(&mut self, limit_bytes: usize) {
        tracing::warn!(
            id = self.session.id,
            name = %self.session.name.escape_ascii(),
            address = %self.socket.peer(),
            "disconnecting a client that is more than {limit_bytes} bytes behind"
        );
        if let State::Reading(_) | State::ReadingLarge(_) = self.state {
            self.state = State::Closing;
        }
    }

    pub fn has_large_request(&self) -> bool {
        matches!(self.state, State::ReadingLarge(_))
    }

    /// Reads once and runs the requests, or gets on with the disconnect.
    /// Returns whether there is more to do.
    pub fn serve(
        &mut self,
        client: ClientId,
        buffer: &mut ReadBuffer,
        batch: &mut BatchBuilder,
        words: &mut Vec<Span>,
    ) -> bool {
        self.in_ready_queue = false;
        if let Some((supply, start)) = self.read(buffer) {
            if let Some(start) = start {
                self.run(client, buffer.bytes(), start, batch, words);
            }
            if supply == Supply::Ended {
                self.state = State::Closing;
            } else if !matches!(self.state, State::Closing) {
                return supply == Supply::More;
            }
        }
        self.depart(client, batch)
    }

    /// Unless the connection is closing, reads, and says where in the buffer there is input to run.
    fn read(&mut self, buffer: &mut ReadBuffer) -> Option<(Supply, Option<usize>)> {
        let (socket, hung_up) = (&mut self.socket, self.hung_up);
        match &mut self.state {
            State::Reading(carried) => {
                let input = buffer.bytes();
                let start = input.len();
                input.extend_from_slice(&mem::take(carried));
                Some((receive(socket, input, hung_up), Some(start)))
            }
            State::ReadingLarge(large) => {
                let (request, progress) = &mut **large;
                // Memory follows the bytes that arrive, not the length that was declared.
                request.reserve(READ_BYTES);
                let supply = receive(socket, request, hung_up);
                let is_decided = progress.is_decided(request);
                if is_decided {
                    buffer.replace(mem::take(request));
                }
                Some((supply, is_decided.then_some(0)))
            }
            State::Closing | State::Leaving(_) | State::Retired => None,
        }
    }

    fn run(
        &mut self,
        client: ClientId,
        input: &mut Vec<u8>,
        start: usize,
        batch: &mut BatchBuilder,
        words: &mut Vec<Span>,
    ) {
        let (session, end) = (&mut self.session, input.len());
        let mut context = Context {
            client,
            session,
            batch,
        };
        self.state = match run_requests(&mut context, input, Span::new(start, end), words) {
            Stop::Close => State::Closing,
            Stop::NeedsInput(rest) => {
                let carried = input[rest..end].to_vec();
                if input.len() == end {
                    input.truncate(rest);
                }
                match carried.len() {
                    ..=CARRY_BYTES => State::Reading(carried),
                    _ => State::ReadingLarge(Box::new((carried, Progress::default()))),
                }
            }
        };
    }

    /// Plans the next part of the disconnect, and returns whether another is needed.
    fn depart(&mut self, client: ClientId, batch: &mut BatchBuilder) -> bool {
        if let State::Closing = self.state {
            batch.seal(client);
            self.state = State::Leaving(Box::new(self.session.subscriptions.take_all()));
        }
        let State::Leaving(groups) = &mut self.state else {
            return false;
        };
        for _ in 0..LEAVES_PER_BATCH {
            let Some((kind, group)) = groups.next() else {
                batch.retire(client);
                self.state = State::Retired;
                return false;
            };
            batch.leave(client, kind, group);
        }
        true
    }
}

fn receive(socket: &mut impl Socket, buffer: &mut Vec<u8>, hung_up: bool) -> Supply {
    match socket.receive(buffer) {
        Ok(0) => Supply::Ended,
        Ok(_) if hung_up || buffer.len() == buffer.capacity() => Supply::More,
        Ok(_) => Supply::Drained,
        Err(error) if error.kind() == ErrorKind::WouldBlock => Supply::Drained,
        Err(_) => Supply::Ended,
    }
}
