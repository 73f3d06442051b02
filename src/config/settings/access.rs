//! Passwords and users.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{Accessors, SECRET_SHAPE, Setting};
use crate::access::{DefaultChannels, Password, Users};
use crate::config::value::{BadValue, keyword, path, path_or_empty, seconds};

const DEFAULT_CHANNELS: [(&str, DefaultChannels); 2] = [
    ("resetchannels", DefaultChannels::None),
    ("allchannels", DefaultChannels::All),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessConfig {
    pub requirepass: Option<Password>,
    pub aclfile: Option<PathBuf>,
    pub acl_pubsub_default: DefaultChannels,
    /// Zero stands for never.
    pub auth_timeout: Duration,
    /// What `requirepass`, `user` lines and the ACL file add up to.
    pub users: Arc<Users>,
}

impl Default for AccessConfig {
    fn default() -> Self {
        Self {
            requirepass: None,
            aclfile: None,
            acl_pubsub_default: DefaultChannels::None,
            auth_timeout: Duration::from_secs(10),
            users: Arc::default(),
        }
    }
}

impl AccessConfig {
    fn set_requirepass(&mut self, text: &str) -> Result<(), BadValue> {
        let password = (!text.is_empty()).then(|| Password::new(text));
        self.requirepass = password.transpose().map_err(|_| BadValue::Password)?;
        let user = self
            .users
            .default_user()
            .with_password(self.requirepass.as_ref());
        Arc::make_mut(&mut self.users).insert(user);
        Ok(())
    }
}

pub static SETTINGS: &[Setting] = table! {
    /// The default user's password. Empty stands for none.
    Live("requirepass", SECRET_SHAPE) => Accessors {
        set: |config, text| config.access.set_requirepass(text),
        get: |config| config.access.requirepass.as_ref().map_or("", Password::reveal).into(),
    },

    /// A file of `user` lines, which ACL LOAD and SIGHUP read again.
    Fixed("aclfile", "PATH") => field!(access.aclfile, path, path_or_empty),

    /// The channels that a user starts with: `resetchannels` or `allchannels`.
    Fixed("acl-pubsub-default", "RULE") =>
        field!(access.acl_pubsub_default, default_channels, default_channels_name),

    /// Closes a connection that must log in and has not after this long. 0 stands for never.
    Live("auth-timeout", "SECONDS") => field!(access.auth_timeout, seconds, Duration::as_secs),
};

fn default_channels(text: &str) -> Result<DefaultChannels, BadValue> {
    keyword(text, &DEFAULT_CHANNELS).ok_or(BadValue::DefaultChannels)
}

fn default_channels_name(channels: &DefaultChannels) -> &'static str {
    DEFAULT_CHANNELS[*channels as usize].0
}
