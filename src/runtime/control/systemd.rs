//! What the broker tells systemd. Outside systemd, nothing is sent.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::{env, io, thread};

use sd_notify::NotifyState;

use super::ControlChannel;

/// Keeps its socket, so that running out of descriptors does not set off the watchdog.
#[derive(Clone)]
pub struct Systemd(Option<Arc<(UnixDatagram, SocketAddr)>>);

impl Systemd {
    pub fn from_environment() -> io::Result<Self> {
        let Some(name) = env::var_os("NOTIFY_SOCKET") else {
            return Ok(Self(None));
        };
        let address = match name.as_bytes() {
            [b'@', abstract_name @ ..] => SocketAddr::from_abstract_name(abstract_name)?,
            _ => SocketAddr::from_pathname(name)?,
        };
        Ok(Self(Some(Arc::new((UnixDatagram::unbound()?, address)))))
    }

    pub fn notify(&self, states: &[NotifyState]) {
        let Some((socket, address)) = self.0.as_deref() else {
            return;
        };
        let lines: String = states.iter().map(|state| format!("{state}\n")).collect();
        if let Err(error) = socket.send_to_addr(lines.as_bytes(), address) {
            tracing::warn!("cannot notify systemd: {error}");
        }
    }

    /// Resets systemd's watchdog timer only while every core responds.
    pub fn start_watchdog(&self, cores: ControlChannel) -> io::Result<()> {
        let Some(period) = sd_notify::watchdog_enabled() else {
            return Ok(());
        };
        let systemd = self.clone();
        let watch = move || {
            loop {
                if cores.all(|_| true) {
                    systemd.notify(&[NotifyState::Watchdog]);
                } else {
                    tracing::warn!("a shard has stopped responding");
                }
                thread::sleep(period / 4);
            }
        };
        thread::Builder::new()
            .name("watchdog".into())
            .spawn(watch)
            .map(drop)
    }
}
