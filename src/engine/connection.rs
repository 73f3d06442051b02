//! The reading side of one connection, from its first byte to its disconnect.

use std::io::ErrorKind;
use std::mem;
use std::sync::Arc;

use super::fenced::{FenceQueues, FencedInput, FencedRequests};
use super::read_buffer::{CARRY_BYTES, ReadBuffer, grown, next_capacity};
use super::socket::Socket;
use super::totals::Counted;
use crate::catalog::Clearance;
use crate::command::{CommandState, Context, Stop, Wait, run_requests};
use crate::ids::{ClientId, GroupId, Kind};
use crate::pipeline::Step;
use crate::resp::{ParseCursor, SizeLimits, Span, starts_with_publish};
use crate::session::{Session, Transaction};
use crate::sync::Pause;

const PROBE_BYTES: usize = 2 << 10;
/// A disconnect is spread over several batches, so that a huge one delays nobody.
const LEAVES_PER_BATCH: usize = 1024;

pub struct Connection<S> {
    pub socket: S,
    pub session: Session,
    state: State,
    /// Whether a read may find something that no event will announce again.
    pub has_input: bool,
    /// Which queues of [`Connections`](super::Connections) the connection is in.
    pub is_ready: bool,
    pub is_unchecked: bool,
    pub is_departing: bool,
    /// No further event will come, so the socket is read until it ends.
    pub hung_up: bool,
    /// The number of the latest batch that keeps its credit until it is flushed, because of this
    /// connection's publishes or long replies.
    pub last_batch: u64,
    pub counted: Counted,
    /// See [`Loads`](super::loads::Loads).
    pub load: u64,
}

enum State {
    /// Keeps the start of a request, if one is incomplete.
    Reading(Vec<u8>),
    /// A request too long to be carried from read to read grows in a buffer of its own.
    ReadingLarge(Box<(Vec<u8>, ParseCursor)>),
    /// This many bytes of its requests wait at the fence.
    Fenced(usize),
    Paused(Box<Paused>),
    /// The broker is shutting down, and only writes to it.
    Draining,
    /// Its disconnect has yet to be sequenced. A killer may be waiting for that.
    Closing(Option<Arc<Pause>>),
    Leaving(
        Box<dyn Iterator<Item = (Kind, GroupId)> + Send>,
        Option<Arc<Pause>>,
    ),
    Retired,
}

/// The rest of a read, kept until a pause has ended.
struct Paused {
    rest: Vec<u8>,
    wait: Wait,
    /// Whether every whole request has been answered, so that the client cannot tell that it is paused.
    is_hidden: bool,
    /// The pause's count, once it has ended.
    count: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadSize {
    Full,
    /// Only enough to tell whether a subscription change comes next.
    Probe,
}

/// On whose behalf, and with what, requests are run.
pub struct Caller<'a> {
    pub client: ClientId,
    pub core: &'a mut CommandState,
    pub backlog_bytes: usize,
    pub is_hold_full: bool,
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
            has_input: false,
            is_ready: false,
            is_unchecked: false,
            is_departing: false,
            hung_up: false,
            last_batch: 0,
            counted: Counted::default(),
            load: 0,
        }
    }

    pub fn is_open(&self) -> bool {
        !matches!(
            self.state,
            State::Closing(_) | State::Leaving(..) | State::Retired
        )
    }

    pub fn is_retired(&self) -> bool {
        matches!(self.state, State::Retired)
    }

    pub fn is_loading_users(&self) -> bool {
        matches!(&self.state, State::Paused(paused) if matches!(paused.wait, Wait::Load(_)))
    }

    pub fn is_between_slices(&self) -> bool {
        matches!(&self.state, State::Paused(paused) if matches!(paused.wait, Wait::Slice(_)))
    }

    pub fn awaits_turn(&self) -> bool {
        matches!(&self.state, State::Paused(paused) if matches!(paused.wait, Wait::Turn))
    }

    /// Whether nothing on its core refers to it but its subscriptions and its turn to be read.
    pub fn can_move(&self) -> bool {
        matches!(self.state, State::Reading(_) | State::ReadingLarge(_))
            && !self.may_have_change()
            && self.session.options.monitor.is_none()
            && !self.session.login.is_awaited()
    }

    pub fn can_read(&self) -> bool {
        match &self.state {
            State::Reading(_) | State::ReadingLarge(_) => self.has_input,
            State::Paused(paused) => paused.count.is_some(),
            _ => false,
        }
    }

    /// Whether the next thing that it has sent may be a subscription change.
    pub fn may_have_change(&self) -> bool {
        match &self.state {
            State::Reading(carried) => self.has_input && !starts_with_publish(carried),
            State::ReadingLarge(large) => self.has_input && !starts_with_publish(&large.0),
            State::Paused(paused) => self.has_input && paused.is_hidden || paused.count.is_some(),
            _ => false,
        }
    }

    pub fn partial_request_bytes(&self) -> usize {
        match &self.state {
            State::Reading(carried) => carried.len(),
            State::ReadingLarge(large) => large.0.len(),
            State::Fenced(bytes) => *bytes,
            State::Paused(paused) => paused.rest.len(),
            State::Draining | State::Closing(_) | State::Leaving(..) | State::Retired => 0,
        }
    }

    /// The memory that its input keeps, or will at its next read.
    pub fn footprint(&self) -> usize {
        let input_bytes = match &self.state {
            State::ReadingLarge(large) => next_capacity(&large.0, large.1.total_bytes(&large.0)),
            State::Paused(paused) => paused.rest.len() + paused.wait.bytes(),
            _ => self.partial_request_bytes(),
        };
        let script = self.session.script.as_ref();
        input_bytes + self.session.transaction.footprint() + script.map_or(0, |it| it.footprint())
    }

    /// Whether it is up to the peer, and not the broker, to move its input on.
    pub fn awaits_peer(&self) -> bool {
        !self.has_input && matches!(self.state, State::Reading(_) | State::ReadingLarge(_))
    }

    pub fn close(&mut self, killer: Option<Arc<Pause>>) {
        if self.is_open() {
            self.state = State::Closing(killer);
            self.session.transaction = Transaction::None;
            self.session.script = None;
            self.session.permit = None;
        }
    }

    pub fn stop_reading(&mut self) {
        if self.is_open() {
            self.state = State::Draining;
        }
    }

    pub fn resume(&mut self, count: u64) {
        if let State::Paused(paused) = &mut self.state {
            paused.count = Some(count);
        }
    }

    /// Reads once, and runs the requests up to the first that must wait at the fence. Returns the
    /// number of bytes that it has run. `buffer` must not be full.
    pub fn read(
        &mut self,
        caller: Caller,
        size: ReadSize,
        buffer: &mut ReadBuffer,
        queues: &mut FenceQueues,
    ) -> usize {
        let (socket, hung_up, core) = (&mut self.socket, self.hung_up, &mut *caller.core);
        let mut receive =
            |buffer: &mut Vec<u8>| receive(socket, buffer, hung_up, &mut core.counters.input_bytes);
        let (mut start, mut resumed) = (0, None);
        let (supply, mut own_input) = match &mut self.state {
            State::Reading(carried) if size == ReadSize::Probe => {
                carried.reserve_exact(PROBE_BYTES);
                let supply = receive(carried);
                if starts_with_publish(carried) {
                    carried.shrink_to_fit();
                    return 0;
                }
                (supply, Some(mem::take(carried)))
            }
            State::Reading(carried) => {
                let input = buffer.bytes();
                start = input.len();
                input.extend_from_slice(&mem::take(carried));
                (receive(input), None)
            }
            State::ReadingLarge(large) => {
                let (request, progress) = &mut **large;
                let supply = buffer.extend(request, progress.total_bytes(request), receive);
                let limits = match self.session.login.user() {
                    Some(_) => core.limits(),
                    None => SizeLimits::UNAUTHENTICATED,
                };
                if supply != Supply::Ended && !progress.is_decided(request, limits) {
                    self.session.active_at = core.server.now();
                    self.has_input = supply == Supply::More;
                    return 0;
                }
                (supply, Some(mem::take(request)))
            }
            State::Paused(paused) => {
                resumed = paused
                    .count
                    .map(|count| (mem::replace(&mut paused.wait, Wait::Batch), count));
                let supply = match self.has_input {
                    true => Supply::More,
                    false => Supply::Drained,
                };
                (supply, Some(mem::take(&mut paused.rest)))
            }
            _ => unreachable!("the caller has checked that it can read"),
        };
        self.has_input = supply != Supply::Drained;
        let input = own_input.as_mut().unwrap_or_else(|| buffer.bytes());
        let (client, span) = (caller.client, Span::new(start, input.len()));
        let is_last = supply == Supply::Ended;
        let (rest, needed) = self.run(caller, input, span, resumed, Clearance::Unfenced, is_last);
        input.truncate(span.end);
        let requests = FencedRequests {
            client,
            session_id: self.session.identity.id,
            span: Span::new(rest, span.end),
        };
        match own_input {
            // A buffer of the connection's own goes to the fence with its requests.
            Some(input) => {
                if let Some(clearance) = needed {
                    let mut fenced = FencedInput::of(input, requests);
                    fenced.takes_room = size == ReadSize::Full;
                    queues.of(clearance).push(fenced);
                }
            }
            // Publishes stay in the core's buffer, which becomes their batch's input.
            None if needed == Some(Clearance::Publishes) => buffer.requests.push(requests),
            None => {
                let input = buffer.bytes();
                if needed == Some(Clearance::Queries) {
                    queues.queries.push(FencedInput::copy_of(input, requests));
                }
                input.truncate(span.start);
            }
        }
        rest - span.start
    }

    /// Runs the requests that have waited at the fence, unless it has been closed meanwhile.
    /// Returns those that need a higher clearance.
    pub fn run_fenced(
        &mut self,
        caller: Caller,
        input: &mut Vec<u8>,
        span: Span,
        clearance: Clearance,
    ) -> Option<Span> {
        let State::Fenced(_) = self.state else {
            return None;
        };
        let (rest, needed) = self.run(caller, input, span, None, clearance, false);
        needed.map(|_| Span::new(rest, span.end))
    }

    /// Returns where the requests start that have not been run, and the clearance that they wait for.
    fn run(
        &mut self,
        caller: Caller,
        input: &mut Vec<u8>,
        span: Span,
        resumed: Option<(Wait, u64)>,
        clearance: Clearance,
        is_last: bool,
    ) -> (usize, Option<Clearance>) {
        let Caller {
            client,
            core,
            backlog_bytes,
            is_hold_full,
        } = caller;
        let session = &mut self.session;
        let mut context = Context::new(core, client, session, backlog_bytes, clearance);
        let stop = resumed
            .and_then(|(wait, count)| wait.resume(&mut context, count, span.start))
            .or_else(|| is_hold_full.then(|| context.await_release(span.start)))
            .unwrap_or_else(|| run_requests(&mut context, input, span));
        let wait = context.into_wait();
        let (start, needed) = match stop {
            Stop::NeedsInput(start) | Stop::Paused(start) => (start, None),
            Stop::Fenced(start, needed) => (start, Some(needed)),
            Stop::Close => (span.end, None),
        };
        let rest = &input[start..span.end];
        match (stop, wait) {
            (Stop::NeedsInput(_), _) if !is_last => self.carry(rest, core.limits()),
            (Stop::Fenced(..), _) => self.state = State::Fenced(rest.len()),
            (Stop::Paused(_), Some(wait)) => {
                self.state = State::Paused(Box::new(Paused {
                    is_hidden: matches!(wait, Wait::Batch)
                        && !ParseCursor::default().is_decided(rest, core.limits()),
                    rest: rest.to_vec(),
                    wait,
                    count: None,
                }));
            }
            _ => self.close(None),
        }
        self.socket.consume(start - span.start);
        (start, needed)
    }

    /// Keeps the start of a request for the next read.
    fn carry(&mut self, start: &[u8], limits: SizeLimits) {
        if start.len() <= CARRY_BYTES {
            self.state = State::Reading(start.to_vec());
            return;
        }
        let mut progress = ParseCursor::default();
        progress.is_decided(start, limits);
        if self.session.login.user().is_some() {
            self.socket.expect_long_requests();
        }
        let total_bytes = progress.total_bytes(start);
        let room = total_bytes.map_or(0, |total| total.min(grown(start.len())));
        let mut request = Vec::with_capacity(room);
        request.extend_from_slice(start);
        self.state = State::ReadingLarge(Box::new((request, progress)));
    }

    /// Plans the next part of the disconnect.
    pub fn depart(&mut self, client: ClientId, core: &mut CommandState) {
        if let State::Closing(killer) = &mut self.state {
            core.batch.step(Step::Seal(client));
            core.stop_monitor(client, &mut self.session);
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
                core.batch.step(Step::Retire(client));
                if let Some(pause) = killer.take() {
                    core.batch.keep(pause);
                }
                self.state = State::Retired;
                return;
            };
            core.leave(client, kind, group);
        }
    }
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
