//! All users, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::password::PasswordHash;
use super::{DefaultChannels, User};

/// The user of a client that names none. It always exists.
pub const DEFAULT_USER: &str = "default";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Users(BTreeMap<String, Arc<User>>);

/// Has only the default user, with no password and every right.
impl Default for Users {
    fn default() -> Self {
        let rules = ["on", "nopass", "allkeys", "allchannels", "allcommands"];
        let user = User::parse(DEFAULT_USER, &rules, DefaultChannels::None);
        let mut users = Self(BTreeMap::new());
        users.insert(user.expect("the rules are valid"));
        users
    }
}

impl Users {
    /// Replaces any user of that name.
    pub fn insert(&mut self, user: User) {
        self.0.insert(user.name.clone(), Arc::new(user));
    }

    pub fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.0.get(str::from_utf8(name).ok()?)
    }

    pub fn default_user(&self) -> &Arc<User> {
        &self.0[DEFAULT_USER]
    }

    /// The default user, if clients may be that user without logging in.
    pub fn passwordless_user(&self) -> Option<&Arc<User>> {
        Some(self.default_user()).filter(|user| user.is_open())
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.0.values()
    }

    pub fn authenticate(&self, name: &[u8], password: &[u8]) -> Option<&Arc<User>> {
        // Hashing comes first, so that an unknown name is refused no sooner than a wrong password.
        let attempt = PasswordHash::of_attempt(password)?;
        self.get(name).filter(|user| user.admits(attempt))
    }

    /// Shares the users that are as in `earlier`, so that a core knows them by their address.
    pub fn share_unchanged(&mut self, earlier: &Self) {
        for (name, user) in &mut self.0 {
            if let Some(same) = earlier.0.get(name).filter(|&earlier| earlier == user) {
                *user = Arc::clone(same);
            }
        }
    }
}
