//! The reading side of one connection, from its first byte to its disconnect.

use std::io::ErrorKind;
use std::mem;
use std::sync::Arc;

use super::Socket;
use super::read_buffer::{CARRY_BYTES, ReadBuffer, large_capacity};
use crate::client::{ClientId, Session, Transaction};
use crate::command::{Context, Stop, Wait, Workspace, run_requests};
use crate::pipeline::{BatchBuilder, Hold};
use crate::resp::{Progress, SizeLimits, Span};
use crate::routing::{GroupId, Kind};

/// A disconnect is spread over several batches, so that a huge one delays nobody.
const LEAVES_PER_BATCH: usize = 1024;

pub struct Connection<S> {
    pub socket: S,
    pub session: Session,
    state: State,
    /// Whether it is in one of the intake's queues.
    pub is_queued: bool,
    /// No further event will come, so the socket is read until it ends.
    pub hung_up: bool,
    /// The core's number for the latest batch that it made heavy.
    pub last_batch: u64,
    /// What it holds of the budget.
    pub charged_bytes: usize,
}

enum State {
    /// Holds the start of a request, if one is incomplete.
    Reading(Vec<u8>),
    /// A request too long to be carried from read to read grows in a buffer of its own.
    ReadingLarge(Box<(Vec<u8>, Progress)>),
    /// Keeps the rest of a read until a hold is released, which gives the tally.
    Held(Box<(Vec<u8>, Wait, Option<u64>)>),
    /// The broker is shutting down, and only writes to it.
    Draining,
    /// Its disconnect has yet to be sequenced. A killer may be waiting for that.
    Closing(Option<Arc<Hold>>),
    Leaving(Box<dyn Iterator<Item = (Kind, GroupId)>>, Option<Arc<Hold>>),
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
    pub fn new(socket: S, session: Session) -> Self {
        Self {
            socket,
            session,
            state: State::Reading(Vec::new()),
            is_queued: false,
            hung_up: false,
            last_batch: 0,
            charged_bytes: 0,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(
            self.state,
            State::Reading(_) | State::ReadingLarge(_) | State::Held(_) | State::Draining
        )
    }

    pub fn is_retired(&self) -> bool {
        matches!(self.state, State::Retired)
    }

    pub fn is_loading_users(&self) -> bool {
        matches!(&self.state, State::Held(held) if matches!(held.1, Wait::Load(_)))
    }

    /// Whether its next input is in a buffer of its own, which must become the batch's.
    pub fn has_own_buffer(&self) -> bool {
        matches!(self.state, State::ReadingLarge(_) | State::Held(_))
    }

    pub fn partial_request_bytes(&self) -> usize {
        match &self.state {
            State::Reading(carried) => carried.len(),
            State::ReadingLarge(large) => large.0.len(),
            State::Held(held) => held.0.len(),
            State::Draining | State::Closing(_) | State::Leaving(..) | State::Retired => 0,
        }
    }

    pub fn close(&mut self, killer: Option<Arc<Hold>>) {
        if self.is_open() {
            self.state = State::Closing(killer);
            self.session.transaction = Transaction::None;
        }
    }

    pub fn stop_reading(&mut self) {
        if self.is_open() {
            self.state = State::Draining;
        }
    }

    pub fn release(&mut self, tally: u64) {
        if let State::Held(held) = &mut self.state {
            held.2 = Some(tally);
        }
    }

    /// Reads once and runs the requests. Returns whether there may be more to read.
    pub fn serve(
        &mut self,
        client: ClientId,
        buffer: &mut ReadBuffer,
        core: &mut Workspace,
        backlog_bytes: usize,
    ) -> bool {
        let (socket, hung_up) = (&mut self.socket, self.hung_up);
        let mut receive =
            |buffer: &mut Vec<u8>| receive(socket, buffer, hung_up, &mut core.counters.input_bytes);
        let (mut start, mut released) = (0, None);
        let supply = match &mut self.state {
            State::Reading(carried) => {
                let input = buffer.bytes();
                start = input.len();
                input.extend_from_slice(&mem::take(carried));
                receive(input)
            }
            State::ReadingLarge(large) => {
                let (request, progress) = &mut **large;
                let supply = buffer.extend(request, progress.total_bytes(request), receive);
                let limits = match self.session.login.user() {
                    Some(_) => core.limits,
                    None => SizeLimits::UNAUTHENTICATED,
                };
                if supply != Supply::Ended && !progress.is_decided(request, limits) {
                    self.session.active_at = core.server.host.uptime();
                    return supply == Supply::More;
                }
                buffer.replace(mem::take(request));
                supply
            }
            State::Held(held) => {
                let (rest, wait, Some(tally)) = &mut **held else {
                    return false;
                };
                released = Some((wait.clone(), *tally));
                if !rest.is_empty() {
                    buffer.replace(mem::take(rest));
                }
                Supply::More
            }
            State::Draining | State::Closing(_) | State::Leaving(..) | State::Retired => {
                return false;
            }
        };
        let mut context = Context::new(core, client, &mut self.session, backlog_bytes);
        let (input, words) = buffer.bytes_and_words();
        let end = input.len();
        let stop = released
            .and_then(|(wait, tally)| wait.resume(&mut context, tally, start))
            .unwrap_or_else(|| run_requests(&mut context, input, Span::new(start, end), words));
        match stop {
            Stop::Held(rest, wait) => {
                self.state =
                    State::Held(Box::new((carry(input, rest, end, Vec::new()), wait, None)))
            }
            Stop::NeedsInput(rest) if supply != Supply::Ended => {
                self.state = if end - rest <= CARRY_BYTES {
                    State::Reading(carry(input, rest, end, Vec::new()))
                } else {
                    let mut progress = Progress::default();
                    progress.is_decided(&input[rest..end], core.limits);
                    let total_bytes = progress.total_bytes(&input[rest..end]);
                    if self.session.login.user().is_some() {
                        self.socket.expect_long_requests();
                    }
                    let room = total_bytes.map_or(0, |total| large_capacity(end - rest, total));
                    State::ReadingLarge(Box::new((
                        carry(input, rest, end, Vec::with_capacity(room)),
                        progress,
                    )))
                };
            }
            Stop::NeedsInput(_) | Stop::Close => self.close(None),
        }
        supply == Supply::More
    }

    /// Plans the next part of the disconnect.
    pub fn depart(&mut self, client: ClientId, batch: &mut BatchBuilder) {
        if let State::Closing(killer) = &mut self.state {
            batch.seal(client);
            self.state = State::Leaving(
                Box::new(self.session.subscriptions.take_all()),
                killer.take(),
            );
        }
        let State::Leaving(groups, killer) = &mut self.state else {
            return;
        };
        for _ in 0..LEAVES_PER_BATCH {
            let Some((kind, group)) = groups.next() else {
                batch.retire(client);
                if let Some(hold) = killer.take() {
                    batch.keep(hold);
                }
                self.state = State::Retired;
                return;
            };
            batch.leave(client, kind, group);
        }
    }
}

/// Takes the requests that were not run out of the batch's input.
fn carry(input: &mut Vec<u8>, start: usize, end: usize, mut rest: Vec<u8>) -> Vec<u8> {
    rest.extend_from_slice(&input[start..end]);
    if input.len() == end {
        input.truncate(start);
    }
    rest
}

fn receive(
    socket: &mut impl Socket,
    buffer: &mut Vec<u8>,
    hung_up: bool,
    total_bytes: &mut u64,
) -> Supply {
    match socket
        .receive(buffer)
        .inspect(|&bytes| *total_bytes += bytes as u64)
    {
        Ok(0) => Supply::Ended,
        Err(error) if error.kind() != ErrorKind::WouldBlock => Supply::Ended,
        Ok(_) if hung_up || buffer.len() == buffer.capacity() => Supply::More,
        _ if socket.has_more_input() => Supply::More,
        _ => Supply::Drained,
    }
}
