//! Turns `user` lines, from the configuration or from the ACL file, into users.

use std::sync::Arc;

use super::AccessConfig;
use super::error::{ConfigError, Problem};
use super::loader::{Loader, UserLine};
use crate::access::{BadUser, DEFAULT_USER, User, Users};

impl AccessConfig {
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
            let fail = |problem| ConfigError::new(line.location.clone(), problem);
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
