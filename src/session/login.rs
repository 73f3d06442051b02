//! Who a connection is.

use std::sync::Arc;
use std::time::Duration;

use crate::access::{DEFAULT_USER, User, Users};

pub enum Login {
    As(Arc<User>),
    /// Since this many seconds of uptime. It is new unless it has logged out with RESET.
    Awaited {
        since_seconds: u32,
        is_new: bool,
    },
}

impl Login {
    pub fn without_password(users: &Users, now: Duration, is_new: bool) -> Self {
        match users.passwordless_user() {
            Some(user) => Self::As(Arc::clone(user)),
            None => Self::awaited(now, is_new),
        }
    }

    pub fn awaited(now: Duration, is_new: bool) -> Self {
        let since_seconds = now.as_secs() as u32;
        Self::Awaited {
            since_seconds,
            is_new,
        }
    }

    #[inline]
    pub fn user(&self) -> Option<&User> {
        match self {
            Self::As(user) => Some(user),
            Self::Awaited { .. } => None,
        }
    }

    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.user().is_none()
    }

    /// As in Redis, a connection that has yet to log in shows as the default user.
    pub fn name(&self) -> &str {
        self.user().map_or(DEFAULT_USER, User::name)
    }

    pub fn is_overdue(&self, now: Duration, timeout: Duration) -> bool {
        matches!(*self, Self::Awaited { since_seconds, .. }
            if now.as_secs() > u64::from(since_seconds) + timeout.as_secs())
    }
}
