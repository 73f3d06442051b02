//! Passwords and users.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{SECRET_SHAPE, Setting, path_or_empty};
use crate::access::{DefaultChannels, Password, Users};
use crate::config::value::{BadValue, keyword, path, seconds};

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

pub static SETTINGS: &[Setting] = &[
    Setting {
        name: "requirepass",
        shape: SECRET_SHAPE,
        live: true,
        help: "The default user's password. Empty stands for none.",
        set: |config, text| config.access.set_requirepass(text),
        get: |config| {
            config
                .access
                .requirepass
                .as_ref()
                .map_or("", Password::reveal)
                .into()
        },
    },
    Setting {
        name: "aclfile",
        shape: "PATH",
        live: false,
        help: "A file of `user` lines, which ACL LOAD and SIGHUP read again.",
        set: |config, text| path(text).map(|v| config.access.aclfile = v),
        get: |config| path_or_empty(config.access.aclfile.as_deref()),
    },
    Setting {
        name: "acl-pubsub-default",
        shape: "RULE",
        live: false,
        help: "The channels that a user starts with: `resetchannels` or `allchannels`.",
        set: |config, text| {
            let channels = keyword(text, &DEFAULT_CHANNELS).ok_or(BadValue::DefaultChannels);
            channels.map(|v| config.access.acl_pubsub_default = v)
        },
        get: |config| {
            DEFAULT_CHANNELS[config.access.acl_pubsub_default as usize]
                .0
                .into()
        },
    },
    Setting {
        name: "auth-timeout",
        shape: "SECONDS",
        live: true,
        help: "Closes a connection that must log in and has not after this long. 0 stands for \
               never.",
        set: |config, text| seconds(text).map(|v| config.access.auth_timeout = v),
        get: |config| config.access.auth_timeout.as_secs().to_string(),
    },
];
