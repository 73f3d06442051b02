//! Who may log in, and which commands and channels each user has.
//!
//! Users are built from Redis's ACL rules and never change afterwards, so all cores read them
//! without a lock. Nothing here reads a file or knows a connection.

mod channels;
mod commands;
mod error;
mod foreign;
mod password;
mod rules;
mod user;
mod users;

pub use channels::{ChannelRules, Channels, DefaultChannels};
pub use error::{BadRule, BadUser};
pub use password::Password;
pub use user::User;
pub(crate) use user::WATCH_COMMAND;
pub use users::{DEFAULT_USER, Users};

pub(crate) use foreign::KEY_COMMANDS;
pub(crate) use foreign::is_command as is_foreign_command;
