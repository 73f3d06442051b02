//! Turns `user` lines, from the configuration or from the ACL file, into users.

use std::ffi::OsString;
use std::sync::Arc;

use super::AccessConfig;
use super::error::{ConfigError, Location, Problem};
use super::flags;
use super::loader::Loader;
use crate::access::{BadUser, DEFAULT_USER, User, Users};

/// Kept until all settings are known, because `acl-pubsub-default` holds wherever it stands.
pub struct UserLine {
    pub place: Location,
    /// The name, and then the rules.
    pub words: Vec<String>,
}

impl AccessConfig {
    /// These settings, with the users that the ACL file has now.
    pub fn reread_acl_file(&self) -> Result<Self, ConfigError> {
        self.succeed_with(self.clone(), Vec::new())
    }

    /// The settings and users that the process's `arguments` and their files give now.
    pub fn reread_configuration(
        &self,
        arguments: impl IntoIterator<Item = OsString>,
    ) -> Result<Self, ConfigError> {
        let (loaded, lines) = flags::load(Loader::for_rereading(), &Vec::from_iter(arguments))?;
        self.succeed_with(loaded.config.access, lines)
    }

    /// A file that is caught half written must not let strangers in, or lift their restrictions.
    fn succeed_with(&self, mut next: Self, lines: Vec<UserLine>) -> Result<Self, ConfigError> {
        let declares_default = next.load_users(Loader::for_rereading(), lines)?;
        let passwordless_user = next.users.passwordless_user();
        if !declares_default
            && passwordless_user.is_some()
            && passwordless_user != self.users.passwordless_user()
        {
            return Err(ConfigError::new(Location::Whole, Problem::LeftOpen));
        }
        Ok(next)
    }

    /// Like [`declare_users`](Self::declare_users), with the ACL file's lines if there is one.
    pub(super) fn load_users(
        &mut self,
        loader: Loader,
        lines: Vec<UserLine>,
    ) -> Result<bool, ConfigError> {
        match &self.aclfile {
            Some(path) => self.declare_users(&loader.read_acl_file(path)?),
            None => self.declare_users(&lines),
        }
    }

    /// Replaces the users with those of `lines`. Returns whether `default` is among them.
    pub(super) fn declare_users(&mut self, lines: &[UserLine]) -> Result<bool, ConfigError> {
        let (mut users, mut declares_default) = (Users::default(), false);
        users.insert(
            users
                .default_user()
                .with_password(self.requirepass.as_ref()),
        );
        for line in lines {
            let fail = |problem| ConfigError::new(line.place.clone(), problem);
            let user = self.parse_user(&line.words).map_err(fail)?;
            let is_default = user.name() == DEFAULT_USER;
            let earlier = users.get(user.name().as_bytes());
            if (declares_default || !is_default) && earlier.is_some_and(|earlier| **earlier != user)
            {
                return Err(fail(Problem::DuplicateUser));
            }
            declares_default |= is_default;
            users.insert(user);
        }
        self.users = Arc::new(users);
        Ok(declares_default)
    }

    fn parse_user(&self, words: &[String]) -> Result<User, Problem> {
        let (name, rules) = words.split_first().ok_or(BadUser::Name)?;
        let user = User::parse(name, rules, self.acl_pubsub_default)?;
        if name == DEFAULT_USER && user.is_open() && self.requirepass.is_some() {
            return Err(Problem::PasswordOverridden);
        }
        Ok(user)
    }
}
