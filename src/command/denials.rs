//! Records failed logins and refusals: in the counters, for ACL LOG, and in the log.

use std::sync::Arc;
use std::time::Duration;

use super::{ALLOWANCE, Arguments, Context, Error, client, redaction};
use crate::catalog::Command;
use crate::log::{RateLimiter, user_data};
use crate::resp::parse_integer;
use crate::server::diagnostics::Denial;

const DEFAULT_COUNT: usize = 10;
const RECORD_COST: usize = ALLOWANCE / 1024;
const KEPT_NAME_BYTES: usize = 256;

pub fn log_limiter() -> RateLimiter {
    RateLimiter::new(10, Duration::from_secs(10)).with_summary(|count| {
        tracing::warn!("{count} more logins and requests were refused; see ACL LOG")
    })
}

#[cold]
pub fn login(cx: &mut Context, name: &[u8]) {
    cx.core.counters.denied_logins += 1;
    record(cx, "auth", b"AUTH", name);
    // A name that is nobody's may be a password in the wrong place.
    let user = cx.core.users.get(name).map(|_| name);
    log(cx, user, || "a login has failed".into());
}

#[cold]
pub fn command(cx: &mut Context, command: &Command) {
    cx.core.counters.denied_commands += 1;
    refusal(cx, "command", command.name.as_bytes(), || {
        command.name.into()
    });
}

#[cold]
pub fn channel(cx: &mut Context, name: &[u8]) {
    cx.core.counters.denied_channels += 1;
    refusal(cx, "channel", name, || user_data(name));
}

/// As in Redis, this is no entry for ACL LOG.
#[cold]
pub fn not_logged_in(cx: &mut Context, command: &Command) {
    let text = || format!("refused {} before a login", command.name);
    log(cx, None, text);
}

fn refusal(cx: &mut Context, reason: &'static str, object: &[u8], shown: impl Fn() -> String) {
    let user = cx.session.login.name().as_bytes().to_vec();
    record(cx, reason, object, &user);
    let text = || format!("refused the {reason} {}", shown());
    log(cx, Some(&user), text);
}

fn record(cx: &mut Context, reason: &'static str, object: &[u8], username: &[u8]) {
    cx.cost += RECORD_COST;
    let transaction = &cx.session.transaction;
    let is_in_multi = transaction.is_open() || transaction.is_executing();
    let denial = Denial {
        reason,
        context: if is_in_multi { "multi" } else { "toplevel" },
        object: redaction::cut(object, KEPT_NAME_BYTES),
        username: redaction::cut(username, KEPT_NAME_BYTES),
    };
    let (server, client) = (&cx.core.server, client::own_view(cx).to_string());
    let (now, max_entries) = (server.host.unix_time(), server.config().acllog_max_len);
    let mut log = server.diagnostics.acl_log();
    log.add(denial, client, now, max_entries);
}

fn log(cx: &mut Context, user: Option<&[u8]>, text: impl Fn() -> String) {
    if cx.core.denial_log.allows(cx.now) {
        tracing::warn!(
            id = cx.session.identity.id,
            name = %user_data(cx.session.name.as_bytes()),
            address = %cx.session.identity.peer,
            user = %user.map_or("(unknown)".into(), user_data),
            "{}",
            text()
        );
    }
}

pub fn acl_log(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let server = Arc::clone(&cx.core.server);
    let count = match arguments.optional("acl")? {
        None => DEFAULT_COUNT,
        Some(word) if word.eq_ignore_ascii_case(b"reset") => {
            server.diagnostics.acl_log().entries.clear();
            cx.reply_ok();
            return Ok(());
        }
        Some(count) => parse_integer(count).ok_or(Error::NotAnInteger)?.max(0) as usize,
    };
    let (log, now) = (server.diagnostics.acl_log(), server.host.unix_time());
    cx.reply(|out| {
        let entries = log.entries.iter().take(count);
        out.array(entries.len());
        for (id, group) in entries {
            let age = now.saturating_sub(group.last_at);
            out.map(10).bulk("count").integer(group.count);
            out.bulk("reason").bulk(group.denial.reason);
            out.bulk("context").bulk(group.denial.context);
            out.bulk("object").bulk(&group.denial.object);
            out.bulk("username").bulk(&group.denial.username);
            out.bulk("age-seconds").double(age.as_secs_f64());
            out.bulk("client-info").bulk(group.client.trim_end());
            out.bulk("entry-id").integer(*id);
            out.bulk("timestamp-created");
            out.integer(group.first_at.as_millis() as u64);
            out.bulk("timestamp-last-updated");
            out.integer(group.last_at.as_millis() as u64);
        }
        out
    });
    Ok(())
}
