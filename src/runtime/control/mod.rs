//! What the main thread does once the broker runs: signals, reloads, and the shutdown. It reaches
//! the cores only through control messages.

mod channel;
mod systemd;

use std::time::{Duration, Instant};
use std::{io, thread};

use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::bridge::BridgeThread;
use super::core::Core;
use super::link::LinkThread;
use super::socket::ClientSocket;
use super::tcp;
use crate::engine::{DrainProgress, PeerKind};
pub use channel::{ControlChannel, ControlMessage};
use systemd::Systemd;

const DRAIN_POLL: Duration = Duration::from_millis(10);
/// How long publishers get to take the errors for what NATS has not stored.
const ERROR_WAIT: Duration = Duration::from_secs(1);
/// Added to the time that we ask of systemd, so that its deadline never comes before ours.
const EXIT_ALLOWANCE: Duration = Duration::from_secs(10);

pub struct Control {
    signals: Signals,
    systemd: Systemd,
}

impl Control {
    /// From here on, signals wait to be acted on.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            signals: Signals::new([SIGTERM, SIGINT, SIGHUP])?,
            systemd: Systemd::from_environment()?,
        })
    }

    /// Returns when the broker is told to stop.
    pub fn run(&mut self, cores: &ControlChannel, mut reload: impl FnMut()) -> io::Result<()> {
        let Self { signals, systemd } = self;
        systemd.notify(&[NotifyState::Ready]);
        systemd.start_watchdog(cores.clone())?;
        for _ in signals.forever().take_while(|&signal| signal == SIGHUP) {
            systemd.notify(&[NotifyState::Reloading, NotifyState::monotonic_usec_now()?]);
            reload();
            systemd.notify(&[NotifyState::Ready]);
        }
        Ok(())
    }

    /// Delivers what has been published, until the time is up or a second signal comes. Returns
    /// whether NATS has all that the other nodes should get.
    pub fn drain(
        &mut self,
        cores: &ControlChannel,
        link: Option<&LinkThread>,
        bridge: &BridgeThread,
        timeout: Duration,
    ) -> bool {
        let Self { signals, systemd } = self;
        let deadline = Instant::now() + timeout;
        let microseconds = (timeout + EXIT_ALLOWANCE).as_micros();
        let extension = NotifyState::ExtendTimeoutUsec(microseconds.try_into().unwrap_or(u32::MAX));
        systemd.notify(&[NotifyState::Stopping, extension]);

        // Every SHUTDOWN raises a signal, so none counts as a second one while commands still run.
        cores.ask(stop_intake);
        signals.pending().for_each(drop);
        tracing::info!("stopping");
        link.inspect(|link| link.leave());

        let mut wait_for = |is_done: &dyn Fn() -> bool, deadline| {
            while !is_done() {
                if Instant::now() >= deadline || signals.pending().any(|signal| signal != SIGHUP) {
                    return false;
                }
                thread::sleep(DRAIN_POLL);
            }
            true
        };
        // Each step is repeated until it is true, and only then does the next begin.
        let steps: [&dyn Fn() -> bool; 4] = [
            &|| cores.all(stop_intake),
            // A batch stays in flight until its messages are in the outboxes of all cores.
            &|| cores.all(|core| !core.engine.has_batches_in_flight()),
            &|| bridge.stop(),
            &|| cores.all(close_served),
        ];
        let fail_held_replies = || cores.ask(|core| core.engine.fail_held_replies());
        if steps.into_iter().all(|step| wait_for(step, deadline)) {
            wait_for(&|| link.is_none_or(LinkThread::is_flushed), deadline);
        } else if !(fail_held_replies().contains(&Some(true))
            && wait_for(&|| cores.all(close_served), Instant::now() + ERROR_WAIT))
        {
            let clients = cores.ask(|core| core.engine.connections());
            let clients: usize = clients.into_iter().flatten().sum();
            tracing::warn!(
                clients,
                "closing connections that may have messages waiting"
            );
        }
        let is_flushed = link.is_none_or(LinkThread::is_flushed);
        if !is_flushed {
            tracing::error!("stopping with messages that have not reached the other nodes");
        }
        is_flushed
    }
}

fn close_served(core: &mut Core) -> bool {
    core.engine.close_served(drain_progress);
    core.engine.connections() == 0
}

fn stop_intake(core: &mut Core) -> bool {
    core.stop_intake();
    true
}

/// After a close, a subscriber's next PING would fail, and its library would then drop the
/// messages that it has yet to read. So one that is still sending is shown the end of its
/// stream, and hangs up itself.
fn drain_progress(
    socket: &mut ClientSocket,
    peer: PeerKind,
    backlog_bytes: usize,
) -> DrainProgress {
    if backlog_bytes + socket.unacknowledged_bytes() > 0 {
        return DrainProgress::Reading(backlog_bytes + tcp::unacknowledged_bytes(&socket.stream));
    }
    let sent_bytes = rustix::io::ioctl_fionread(&socket.stream).unwrap_or(0) as usize;
    match (peer, sent_bytes) {
        (PeerKind::Other, _) | (PeerKind::Subscriber, 0) => DrainProgress::Done,
        _ => {
            socket.end_output();
            DrainProgress::Sending(sent_bytes)
        }
    }
}
