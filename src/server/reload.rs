//! Reads the users again, for SIGHUP and for ACL LOAD. None of it runs on a core.

use std::ffi::OsString;
use std::iter;
use std::sync::{Arc, Mutex, OnceLock};

use crossbeam_channel::{Receiver, Sender};

use super::Server;
use crate::config::{AccessConfig, ConfigError};
use crate::sync::Pause;

const WAITING_LOADS: usize = 1024;

/// Why an ACL LOAD failed, if it did. It is known once the caller's pause ends.
pub(crate) type LoadFailure = Arc<OnceLock<String>>;
type LoadRequest = (LoadFailure, Arc<Pause>);

pub(super) struct Reloads {
    /// What the files and flags last said, whatever CONFIG SET has done since.
    /// It stays locked during a reload, so that an older reading cannot replace a newer.
    declared: Mutex<AccessConfig>,
    requests: (Sender<LoadRequest>, Receiver<LoadRequest>),
}

impl Reloads {
    pub fn new(declared: AccessConfig) -> Self {
        Self {
            declared: Mutex::new(declared),
            requests: crossbeam_channel::bounded(WAITING_LOADS),
        }
    }
}

impl Server {
    /// Reads the ACL file if there is one, and else the configuration that the process's
    /// `arguments` give. Each core follows in its next loop iteration.
    pub fn reload_users(&self, arguments: impl IntoIterator<Item = OsString>) {
        _ = self.reload(|declared| match declared.aclfile {
            Some(_) => declared.reread_acl_file(),
            None => declared.reread_configuration(arguments),
        });
    }

    /// Waits for an ACL LOAD, and serves all that are waiting with one reading of the file.
    pub fn serve_acl_loads(&self) {
        let (_, requests) = &self.reloads.requests;
        let first = requests.recv().expect("the server has the sender");
        let others = requests.try_iter().take(WAITING_LOADS);
        let callers: Vec<_> = iter::once(first).chain(others).collect();
        if let Err(error) = self.reload(AccessConfig::reread_acl_file) {
            for (failure, _) in &callers {
                failure.get_or_init(|| error.to_string());
            }
        }
    }

    /// Keeps the caller paused until the file has been read.
    pub(crate) fn request_acl_load(&self, pause: Arc<Pause>) -> LoadFailure {
        let (requests, _) = &self.reloads.requests;
        let failure = LoadFailure::default();
        if requests.try_send((Arc::clone(&failure), pause)).is_err() {
            failure.get_or_init(|| "too many loads are waiting".into());
        }
        failure
    }

    fn reload(
        &self,
        read: impl FnOnce(&AccessConfig) -> Result<AccessConfig, ConfigError>,
    ) -> Result<(), ConfigError> {
        let mut declared = self
            .reloads
            .declared
            .lock()
            .expect("a panic ends the process");
        let mut fresh = read(&declared)
            .inspect_err(|error| tracing::warn!("keeping the old users: {error}"))?;
        Arc::make_mut(&mut fresh.users).share_unchanged(&declared.users);
        // The users are copied here, so that changing one below is quick while the lock is held.
        let mut next = AccessConfig {
            users: Arc::new((*fresh.users).clone()),
            ..fresh.clone()
        };
        let default_user = fresh.users.default_user();
        let has_same_passwords = default_user.has_passwords_of(declared.users.default_user());
        self.change_config(|config| {
            let live = &mut config.access;
            // A password from CONFIG SET stays until the files name another.
            if has_same_passwords {
                next.requirepass.clone_from(&live.requirepass);
                if !default_user.has_passwords_of(live.users.default_user()) {
                    let user = default_user.with_passwords_of(live.users.default_user());
                    Arc::make_mut(&mut next.users).insert(user);
                }
            }
            next.auth_timeout = live.auth_timeout;
            std::mem::swap(live, &mut next);
        });
        tracing::info!(users = fresh.users.iter().len(), "reloaded the users");
        *declared = fresh;
        Ok(())
    }
}
