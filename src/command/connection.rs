//! Commands that concern only the connection that sends them.

use super::error::Quote;
use super::{Arguments, Context, Error, client, permission, pubsub};
use crate::ids::Kind;
use crate::pipeline::Step;
use crate::resp::{Protocol, parse_integer};
use crate::server::REDIS_VERSION;
use crate::session::{ReplyMode, Transaction};

pub fn ping(cx: &mut Context, mut arguments: Arguments) -> Result<(), Error> {
    if arguments.len() > 1 {
        return Err(Error::WrongArity("ping"));
    }
    match arguments.next() {
        text if cx.session.is_in_subscribed_mode() => {
            cx.reply(|out| out.array(2).bulk("pong").bulk(text.unwrap_or_default()));
        }
        Some(text) => cx.reply(|out| out.bulk(text)),
        None => cx.reply(|out| out.status("PONG")),
    }
    Ok(())
}

pub fn echo(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    cx.reply(|out| out.bulk(arguments.word(0)));
    Ok(())
}

pub fn select(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let index = parse_integer(arguments.word(0)).ok_or(Error::NotAnInteger)?;
    let index = i32::try_from(index).map_err(|_| Error::NotA32BitInteger)?;
    let config = cx.core.server.config();
    if config.cluster_enabled && index != 0 {
        return Err(Error::SelectInCluster);
    }
    let database = u32::try_from(index)
        .ok()
        .filter(|&index| index < config.databases);
    cx.session.database = database.ok_or(Error::NoSuchDatabase)?;
    cx.reply_ok();
    Ok(())
}

pub fn hello(cx: &mut Context, mut arguments: Arguments) -> Result<(), Error> {
    let protocol = match arguments.next().map(parse_integer) {
        None => cx.session.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Error::UnsupportedProtocol),
        Some(None) => return Err(Error::ProtocolNotAnInteger),
    };
    let (mut credentials, mut name) = (None, None);
    while let Some(option) = arguments.next() {
        if option.eq_ignore_ascii_case(b"auth") && arguments.len() >= 2 {
            credentials = arguments.next().zip(arguments.next());
        } else if option.eq_ignore_ascii_case(b"setname") && arguments.len() >= 1 {
            name = arguments.next().map(client::name).transpose()?;
        } else {
            return Err(Error::HelloOption(Quote::new(option)));
        }
    }
    if let Some((user, password)) = credentials {
        permission::log_in(cx, user, password)?;
    } else if cx.session.login.is_awaited() {
        return Err(Error::HelloWithoutLogin);
    }
    if let Some(name) = name {
        cx.session.name = name;
    }
    set_protocol(cx, protocol);
    let (id, mode) = (cx.session.identity.id, cx.core.server.mode());
    cx.reply(|out| {
        out.map(7);
        out.bulk("server").bulk("redis");
        out.bulk("version").bulk(REDIS_VERSION);
        out.bulk("proto").integer(protocol.version());
        out.bulk("id").integer(id);
        out.bulk("mode").bulk(mode);
        out.bulk("role").bulk("master");
        out.bulk("modules").array(0)
    });
    Ok(())
}

pub fn reset(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    for kind in Kind::ALL {
        pubsub::leave_all(cx, kind, None);
    }
    if cx.has_more_to_leave {
        return Ok(());
    }
    set_protocol(cx, Protocol::default());
    permission::log_out(cx);
    cx.core.stop_monitor(cx.client, cx.session);
    let session = &mut *cx.session;
    (session.name, session.database, session.options) = Default::default();
    session.transaction = Transaction::None;
    if session.replies == ReplyMode::Off {
        session.replies = ReplyMode::On;
    }
    cx.reply(|out| out.status("RESET"));
    Ok(())
}

fn set_protocol(cx: &mut Context, protocol: Protocol) {
    cx.session.protocol = protocol;
    cx.core.batch.step(Step::SetProtocol(cx.client, protocol));
}

/// The dispatcher closes the connection after this reply.
pub fn quit(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    cx.reply_ok();
    Ok(())
}
