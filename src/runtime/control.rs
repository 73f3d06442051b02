//! The main thread's life once the broker runs: signals, systemd, and the shutdown.

use std::time::{Duration, Instant};
use std::{io, thread};

use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::cores::Cores;
use super::event_loop::EventLoop;
use super::socket::ClientSocket;

const DRAIN_POLL: Duration = Duration::from_millis(10);

/// Each is repeated until it holds on every core, and only then does the next begin.
const SHUTDOWN_STEPS: [fn(&mut EventLoop) -> bool; 3] = [
    |core| {
        core.stop_intake();
        true
    },
    // A batch stays in flight until its messages are in the outboxes of all cores.
    |core| !core.engine.has_batches_in_flight(),
    |core| {
        core.engine.close_served(ClientSocket::is_acknowledged);
        core.engine.connections() == 0
    },
];

pub struct Control(Signals);

impl Control {
    /// From here on, signals wait to be acted on.
    pub fn new() -> io::Result<Self> {
        Signals::new([SIGTERM, SIGINT, SIGHUP]).map(Self)
    }

    /// Returns when the broker is told to stop.
    pub fn run(&mut self, cores: &Cores, mut reload: impl FnMut()) -> io::Result<()> {
        start_watchdog(cores.clone())?;
        notify(&[NotifyState::Ready]);
        for _ in self.0.forever().take_while(|&signal| signal == SIGHUP) {
            notify(&[NotifyState::Reloading, NotifyState::monotonic_usec_now()?]);
            reload();
            notify(&[NotifyState::Ready]);
        }
        Ok(())
    }

    /// Delivers what has been published, until the time is up or a second signal comes.
    pub fn drain(&mut self, cores: &Cores, timeout: Duration) {
        tracing::info!("stopping");
        let deadline = Instant::now() + timeout;
        // systemd's own deadline must not come first, whatever the setting.
        let microseconds = (timeout + Duration::from_secs(10)).as_micros();
        let extension = NotifyState::ExtendTimeoutUsec(microseconds.try_into().unwrap_or(u32::MAX));
        notify(&[NotifyState::Stopping, extension]);
        for step in SHUTDOWN_STEPS {
            while !cores.all(step) {
                if Instant::now() >= deadline || self.0.pending().any(|signal| signal != SIGHUP) {
                    let clients = cores.ask(|core| core.engine.connections());
                    let clients: usize = clients.into_iter().flatten().sum();
                    tracing::warn!(
                        clients,
                        "closing connections that may have messages waiting"
                    );
                    return;
                }
                thread::sleep(DRAIN_POLL);
            }
        }
    }
}

/// Vouches for the broker only while every core turns.
fn start_watchdog(cores: Cores) -> io::Result<()> {
    let Some(period) = sd_notify::watchdog_enabled() else {
        return Ok(());
    };
    let watch = move || loop {
        if cores.all(|_| true) {
            notify(&[NotifyState::Watchdog]);
        } else {
            tracing::warn!("a shard has stopped turning");
        }
        thread::sleep(period / 4);
    };
    thread::Builder::new()
        .name("watchdog".into())
        .spawn(watch)
        .map(drop)
}

/// Does nothing outside systemd.
fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
