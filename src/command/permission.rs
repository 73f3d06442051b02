//! Logging in and out, and whether a connection's user may make a request.

use std::sync::Arc;

use super::{ALLOWANCE, Arguments, Context, Error, denials};
use crate::access::{Channels, DEFAULT_USER, WATCH_COMMAND};
use crate::catalog::{Command, Traits};
use crate::ids::Kind;
use crate::routing::OptionPattern;
use crate::session::Login;

/// What an attempt to log in costs, and so does any request before it has succeeded.
const LOGIN_COST: usize = ALLOWANCE / 64;
/// A connection that has never logged in is closed with more unread replies than this.
const UNAUTHENTICATED_BACKLOG_BYTES: usize = 64 << 10;

pub fn auth(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    match arguments.len() {
        1 if cx.core.users.default_user().takes_any_password() => {
            return Err(Error::NoPasswordIsSet);
        }
        1 => log_in(cx, DEFAULT_USER.as_bytes(), arguments.word(0))?,
        2 => log_in(cx, arguments.word(0), arguments.word(1))?,
        _ => return Err(Error::Syntax),
    }
    cx.reply_ok();
    Ok(())
}

/// A failure leaves the connection as it was.
pub fn log_in(cx: &mut Context, name: &[u8], password: &[u8]) -> Result<(), Error> {
    cx.cost += LOGIN_COST;
    let Some(user) = cx.core.users.authenticate(name, password) else {
        denials::login(cx, name);
        return Err(Error::WrongPassword);
    };
    cx.session.login = Login::As(Arc::clone(user));
    cx.session.has_inherited_subscriptions = !cx.session.subscriptions.is_empty();
    Ok(())
}

/// Does not give a connection that has yet to log in more time for it.
pub fn log_out(cx: &mut Context) {
    if !cx.session.login.is_awaited() {
        cx.session.login = Login::without_password(&cx.core.users, cx.now, false);
    }
}

/// Charges for a request of a connection that has yet to log in. Returns whether it may stay.
pub fn admit_unauthenticated(cx: &mut Context) -> bool {
    cx.cost += LOGIN_COST;
    let is_new = matches!(cx.session.login, Login::Awaited { is_new: true, .. });
    !is_new || cx.backlog_bytes <= UNAUTHENTICATED_BACKLOG_BYTES
}

#[inline]
pub fn check(
    cx: &mut Context,
    command: &'static Command,
    mut arguments: Arguments,
) -> Result<(), Error> {
    if command.is(Traits::NO_AUTH) {
        return Ok(());
    }
    let Some(user) = cx.session.login.user() else {
        denials::not_logged_in(cx, command);
        return Err(Error::NotLoggedIn);
    };
    let was_queued = cx.session.transaction.is_executing();
    let denied_command = if !user.may_run(command) {
        Some(command)
    } else if command.is(Traits::JOINS) && command.kind() == Kind::Pattern && !user.may_watch() {
        { arguments }
            .any(OptionPattern::is_watch)
            .then_some(WATCH_COMMAND)
    } else {
        None
    };
    if let Some(command) = denied_command {
        denials::command(cx, command);
        return Err(match was_queued {
            true => Error::DeniedSinceQueued("execute the command or subcommand"),
            false => Error::CommandDenied(cx.session.login.name().into(), command.name),
        });
    }
    let denied = match user.channels() {
        Channels::All => None,
        channels if command.is(Traits::PUBLISH) => arguments
            .next()
            .filter(|name| !channels.allow(command.kind(), name)),
        channels if command.is(Traits::JOINS) => {
            arguments.find(|name| !channels.allow(command.kind(), name))
        }
        _ => None,
    };
    if let Some(name) = denied {
        denials::channel(cx, name);
        return Err(match was_queued {
            true => Error::DeniedSinceQueued("access one of the channels used as arguments"),
            false => Error::ChannelDenied,
        });
    }
    Ok(())
}
