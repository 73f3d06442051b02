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
        loader: &mut Loader,
        lines: Vec<UserLine>,
    ) -> Result<bool, ConfigError> {
        match &self.aclfile {
            Some(path) => {
                let lines = loader.read_acl_file(path)?;
                self.declare_users(loader, &lines)
            }
            None => self.declare_users(loader, &lines),
        }
    }

    /// Replaces the users with those of `lines`. Returns whether `default` is among them.
    pub(super) fn declare_users(
        &mut self,
        loader: &mut Loader,
        lines: &[UserLine],
    ) -> Result<bool, ConfigError> {
        let (mut users, mut declares_default) = (Users::default(), false);
        users.insert(
            users
                .default_user()
                .with_password(self.requirepass.as_ref()),
        );
        for line in lines {
            let mut fail =
                |problem| loader.report(Err(ConfigError::new(line.location.clone(), problem)));
            let user = match self.parse_user(&line.words) {
                Ok(user) => user,
                Err(problem) => {
                    fail(problem)?;
                    continue;
                }
            };
            let is_default = user.name() == DEFAULT_USER;
            let earlier = users.get(user.name().as_bytes());
            if (declares_default || !is_default) && earlier.is_some_and(|earlier| **earlier != user)
            {
                fail(Problem::DuplicateUser)?;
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
