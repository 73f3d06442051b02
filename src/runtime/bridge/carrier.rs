//! Keeps a connection to the server for as long as a bridge is wanted, and passes messages over it.

use std::mem;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::select;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::connection::{Connection, SILENCE_TIMEOUT};
use super::election::{Election, Outcome};
use super::{BridgeThread, Wanted};
use crate::bridge::{Failure, Relay, State, parse_frame};
use crate::catalog::Clearance;
use crate::cluster::{ClusterEndpoint, Outgoing, evict_subscribers};
use crate::config::{BridgeConfig, BridgeUrl};
use crate::pipeline::core_query;
use crate::server::Server;

const RETRY_WAIT: Duration = Duration::from_millis(100);
/// The least time between connections, each of which may end in a gap.
const CONNECT_INTERVAL: Duration = Duration::from_secs(1);
const PING_INTERVAL: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 256 << 10;
/// A buffer that a large message has grown beyond this is given back.
const KEPT_BYTES: usize = 4 << 20;
/// A longer write than a ping's shows that the server is reading.
const PROGRESS_BYTES: usize = 1 << 10;

/// Each batch holds its origin's credit, which bounds the queue and slows publishers.
type Tapped = mpsc::UnboundedReceiver<Outgoing>;

pub struct Carrier<'a> {
    thread: &'a BridgeThread,
    server: &'a Server,
    endpoint: &'a mut ClusterEndpoint,
    wanted: watch::Receiver<Wanted>,
    /// A node on its own needs none.
    election: Option<Election>,
    /// Whether the broker started with this bridge, which has yet to be up or to stand by.
    is_start: bool,
    /// Whether subscribers have relied on a bridge that then passed nothing for a time.
    has_gap: bool,
    /// Whether there may have been another carrier, which makes it a gap to become the carrier.
    is_successor: bool,
    /// Whether the server has refused a command since the right to publish was last checked.
    was_refused: bool,
}

impl<'a> Carrier<'a> {
    pub fn new(
        thread: &'a BridgeThread,
        endpoint: &'a mut ClusterEndpoint,
        is_start: bool,
    ) -> Self {
        let (server, config) = (&*thread.server, thread.server.config());
        Self {
            thread,
            server,
            endpoint,
            wanted: thread.wanted.subscribe(),
            election: config
                .is_linked()
                .then(|| Election::new(&config.cluster.name)),
            is_start,
            has_gap: false,
            was_refused: false,
            // A node that restarts may have been its peers' carrier.
            is_successor: is_start
                && server
                    .link
                    .get()
                    .is_some_and(|to| !to.status().peers.is_empty()),
        }
    }

    /// Returns when no bridge is wanted any more.
    pub async fn run(mut self) {
        loop {
            let wanted = self.wanted.borrow_and_update().clone();
            let Some(url) = wanted.settings.url.as_ref().filter(|_| wanted.is_bridge()) else {
                self.server.bridge.status().error.clear();
                return tracing::info!("the bridge has ended");
            };
            let began = Instant::now();
            let Err(failure) = self.connect_and_carry(url, &wanted.settings).await else {
                continue;
            };
            self.has_gap |= self.is_start;
            self.was_refused |= matches!(failure, Failure::Refused(_));
            self.report_down(url, &failure);
            let pause = RETRY_WAIT.max(CONNECT_INTERVAL.saturating_sub(began.elapsed()));
            select! {
                () = sleep(pause) => {}
                () = replaced(self.wanted.clone(), url) => {}
            }
        }
    }

    fn report_down(&self, url: &BridgeUrl, failure: &Failure) {
        let (mut status, error) = (self.server.bridge.status(), failure.to_string());
        if status.error != error {
            tracing::warn!("the bridge to {url} is down: {error}");
        }
        (status.state, status.error) = (State::Down, error);
    }

    fn report(&self, url: &BridgeUrl, state: State) {
        let mut status = self.server.bridge.status();
        status.error.clear();
        if mem::replace(&mut status.state, state) != state {
            tracing::info!("the bridge to {url} is now in state {}", state.name());
        }
    }

    /// Returns without a failure once `url` is no longer wanted.
    async fn connect_and_carry(
        &mut self,
        url: &BridgeUrl,
        settings: &BridgeConfig,
    ) -> Result<(), Failure> {
        let is_replaced = replaced(self.wanted.clone(), url);
        let elected = select! {
            elected = self.connect(url, settings) => elected?,
            () = is_replaced => None,
        };
        let Some(mut connection) = elected else {
            return Ok(());
        };
        let mut relay = Relay::default();
        relay.set_patterns(&settings.patterns);
        let (tap, mut tapped) = mpsc::unbounded_channel();
        self.endpoint.tap(move |batch| _ = tap.send(batch));
        let outcome = self
            .carry(url, &mut connection, &mut relay, &mut tapped)
            .await;
        self.endpoint.untap();
        self.count(&mut relay);
        {
            let mut status = self.server.bridge.status();
            status.unconfirmed_messages += relay.unanswered_messages() as u64;
            status.unanswered_bytes = 0;
            self.has_gap |= mem::replace(&mut status.state, State::Down) == State::Up;
        }
        outcome?;
        let is_removed = self.wanted.borrow().settings.url.is_none();
        match &self.election {
            Some(election) if is_removed => election.announce_removal(&mut connection).await,
            _ => Ok(()),
        }
    }

    /// Gives a connection once this node is the carrier, or `None` if the bridge is removed first.
    async fn connect(
        &mut self,
        url: &BridgeUrl,
        settings: &BridgeConfig,
    ) -> Result<Option<Connection>, Failure> {
        let mut connection = Connection::open(url, settings).await?;
        // Without the right, each connection would be a gap and then fail at its first message.
        if self.was_refused {
            connection.check_right_to_publish().await?;
            self.was_refused = false;
        }
        while let Some(election) = &self.election {
            match election.try_to_win(&mut connection).await? {
                Outcome::Won => break,
                Outcome::Lost => {
                    self.is_successor = true;
                    self.end_start();
                    if self.has_gap {
                        // The winner may know of no gap. It first gets time to subscribe.
                        sleep(RETRY_WAIT).await;
                        self.act_on_gap().await;
                    }
                    self.report(url, State::Standby);
                    sleep(RETRY_WAIT.mul_f64(1.0 + fastrand::f64())).await;
                }
                Outcome::Removed => {
                    tracing::info!("removing bridge-url, as the bridge's carrier has done");
                    _ = self.server.reconfigure(&[(b"bridge-url", b"")]);
                    return Ok(None);
                }
            }
        }
        Ok(Some(connection))
    }

    /// Passes messages until `url` is no longer wanted, and all that was on its way has crossed.
    async fn carry(
        &mut self,
        url: &BridgeUrl,
        connection: &mut Connection,
        relay: &mut Relay,
        tapped: &mut Tapped,
    ) -> Result<(), Failure> {
        let Connection { stream, input } = connection;
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut pings = interval(PING_INTERVAL);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut is_up, mut is_closing, mut needs_flush) = (false, false, false);
        // Counted in ticks, so that a wait for our own cores does not pass for the server's silence.
        let mut silence = Duration::ZERO;
        relay.ping();
        while !(is_closing && relay.has_pong() && relay.incoming.is_empty()) {
            input.reserve(READ_BYTES);
            // The server is not read meanwhile, so its own output limit bounds what waits.
            let lacks_credit = !relay.incoming.is_empty();
            // That wait lasts as long as an outage, and so the tap's batches must not keep their credit.
            let is_stalled = lacks_credit && self.server.watermark.is_refusing();
            if is_stalled && relay.unanswered_bytes() > self.server.config().cluster.buffer_bytes {
                return Err(Failure::BufferFull);
            }
            select! {
                read = reader.read_buf(input), if !lacks_credit => {
                    if read? == 0 {
                        return Err(Failure::Closed);
                    }
                    silence = Duration::ZERO;
                    self.handle_frames(input, relay)?;
                    if !is_up && (relay.has_pong() || !relay.incoming.is_empty()) {
                        is_up = true;
                        self.end_start();
                        self.has_gap |= mem::take(&mut self.is_successor);
                        self.act_on_gap().await;
                        self.report(url, State::Up);
                    }
                    self.publish(&mut relay.incoming);
                    self.count(relay);
                }
                () = until_credit(self.thread, self.endpoint, Clearance::Publishes),
                    if lacks_credit => self.publish(&mut relay.incoming),
                written = write(&mut writer, &mut relay.output),
                    if needs_flush || !relay.output.is_empty() =>
                {
                    let bytes = written?;
                    needs_flush = bytes > 0;
                    if bytes > PROGRESS_BYTES {
                        silence = Duration::ZERO;
                    }
                }
                batch = tapped.recv(), if (relay.has_room() || is_stalled) && !is_closing => {
                    // The queue ends after `untap`, once it is empty.
                    is_closing = batch.is_none();
                    send_batches(batch, tapped, relay);
                    self.count(relay);
                }
                _ = self.wanted.changed(), if !is_closing => {
                    let wanted = self.wanted.borrow_and_update();
                    if wants(&wanted, url) {
                        // What was published under the old patterns crosses under them.
                        let waiting = (0..tapped.len()).map_while(|_| tapped.try_recv().ok());
                        waiting.for_each(|batch| batch.runs().for_each(|run| relay.send(run)));
                        relay.set_patterns(&wanted.settings.patterns);
                    } else {
                        self.endpoint.untap();
                    }
                }
                _ = pings.tick() => {
                    relay.free_idle_buffers();
                    if !lacks_credit {
                        silence += PING_INTERVAL;
                    }
                    if silence > SILENCE_TIMEOUT {
                        return Err(Failure::Silent);
                    } else if relay.has_pong() {
                        relay.ask_for_role();
                        relay.ping();
                    }
                }
            }
        }
        Ok(())
    }

    fn handle_frames(&self, input: &mut BytesMut, relay: &mut Relay) -> Result<(), Failure> {
        let (limit_bytes, mut start) = (self.server.config().proto_max_bulk_len, 0);
        while let Some((frame, length)) = parse_frame(&input[start..], limit_bytes)? {
            relay.handle(frame)?;
            start += length;
        }
        input.advance(start);
        if start > KEPT_BYTES {
            *input = BytesMut::from(&input[..]);
        }
        Ok(())
    }

    /// Leaves the frames for which there is no credit.
    fn publish(&mut self, frames: &mut Vec<u8>) {
        let mut start = 0;
        while start < frames.len() && self.endpoint.has_credit(Clearance::Publishes) {
            let _no_moves = self.server.lock_out_link();
            let published = self
                .endpoint
                .publish(&mut frames[start..], self.server.now());
            start += published.expect("the relay makes only messages");
        }
        frames.drain(..start);
        frames.shrink_to(KEPT_BYTES);
    }

    /// Clients that were let in before the bridge was ready have missed messages.
    fn end_start(&mut self) {
        let has_started = self.thread.has_started.load(Ordering::SeqCst);
        self.has_gap |= mem::take(&mut self.is_start) && has_started;
    }

    /// Call once the carrier has subscribed: whoever subscribes after this misses nothing.
    async fn act_on_gap(&mut self) {
        if !self.has_gap {
            return;
        }
        until_credit(self.thread, self.endpoint, Clearance::Queries).await;
        self.has_gap = false;
        self.server.link.get().inspect(|link| link.report_loss());
        let _no_moves = self.server.lock_out_link();
        self.endpoint
            .query(core_query(evict_subscribers, |_, _| ()), self.server.now());
        self.server.bridge.status().gaps += 1;
        tracing::error!("disconnecting all subscribers, because the bridge has missed messages");
    }

    fn count(&self, relay: &mut Relay) {
        let mut status = self.server.bridge.status();
        status.sent_messages += mem::take(&mut relay.sent_messages);
        status.received_messages += mem::take(&mut relay.received_messages);
        status.unanswered_bytes = relay.unanswered_bytes() as u64;
    }
}

async fn until_credit(thread: &BridgeThread, endpoint: &ClusterEndpoint, clearance: Clearance) {
    let (waker, doorbell) = (&thread.waker, endpoint.rings().doorbell());
    waker
        .until(doorbell, || endpoint.has_credit(clearance))
        .await;
}

/// Hands the relay what there is room for. Without a first batch, asks for the server's last words.
fn send_batches(mut batch: Option<Outgoing>, tapped: &mut Tapped, relay: &mut Relay) {
    if batch.is_none() {
        relay.set_patterns(&[]);
        relay.ping();
    }
    while let Some(next) = batch {
        next.runs().for_each(|run| relay.send(run));
        batch = relay.has_room().then(|| tapped.try_recv().ok()).flatten();
    }
}

/// Writes some of `output`, or flushes what TLS has kept back if there is none.
async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    output: &mut BytesMut,
) -> std::io::Result<usize> {
    match output.is_empty() {
        true => writer.flush().await.map(|()| 0),
        false => writer.write_buf(output).await,
    }
}

fn wants(wanted: &Wanted, url: &BridgeUrl) -> bool {
    wanted.is_bridge() && wanted.settings.url.as_ref() == Some(url)
}

/// Returns once `url` is no longer wanted.
async fn replaced(mut wanted: watch::Receiver<Wanted>, url: &BridgeUrl) {
    _ = wanted.wait_for(|wanted| !wants(wanted, url)).await;
}
