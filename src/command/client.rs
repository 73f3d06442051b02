//! CLIENT and its subcommands.

use std::fmt::Write;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use super::client_filter::Filter;
use super::error::Quote;
use super::listings::{self, Meter};
use super::{Arguments, Context, Error, Wait};
use crate::pipeline::{CloseRequest, CoreView};
use crate::session::{ClientView, ReplyMode};

/// The longest name, library name or library version.
const MAX_LABEL_BYTES: usize = 4 << 10;

pub fn id(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let id = cx.session.identity.id;
    cx.reply(|out| out.integer(id));
    Ok(())
}

pub fn getname(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    match &*cx.session.name.clone() {
        "" => cx.reply(|out| out.null()),
        name => cx.reply(|out| out.bulk(name)),
    }
    Ok(())
}

pub fn setname(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    cx.session.name = name(arguments.word(0))?;
    cx.reply_ok();
    Ok(())
}

pub fn setinfo(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let attribute = arguments.word(0);
    let field = match &*attribute.to_ascii_lowercase() {
        b"lib-name" => &mut cx.session.library_name,
        b"lib-ver" => &mut cx.session.library_version,
        _ => return Err(Error::UnknownAttribute(Quote::new(attribute))),
    };
    *field = label(&String::from_utf8_lossy(attribute), arguments.word(1))?;
    cx.reply_ok();
    Ok(())
}

pub fn name(text: &[u8]) -> Result<Box<str>, Error> {
    label("Client names", text)
}

fn label(what: &str, text: &[u8]) -> Result<Box<str>, Error> {
    if text.len() > MAX_LABEL_BYTES {
        return Err(Error::LabelTooLong(what.into()));
    }
    if !text.iter().all(u8::is_ascii_graphic) {
        return Err(Error::InvalidLabel(what.into()));
    }
    Ok(String::from_utf8_lossy(text).into())
}

pub fn reply(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    cx.session.replies = match (&*arguments.word(0).to_ascii_lowercase(), cx.session.replies) {
        (b"on", _) => ReplyMode::On,
        (b"off", _) | (b"skip", ReplyMode::Off) => ReplyMode::Off,
        (b"skip", _) => ReplyMode::Skip(2),
        _ => return Err(Error::Syntax),
    };
    cx.reply_ok();
    Ok(())
}

pub fn info(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let line = own_view(cx).to_string();
    cx.reply(|out| out.verbatim(&line));
    Ok(())
}

pub fn list(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let filter = Filter::for_list(arguments)?;

    // The caller is described now, before the rest of its pipeline changes it.
    let own_id = cx.session.identity.id;
    let own_line = Lines::of(
        iter::once(own_view(cx)).filter(|own| filter.admits(own)),
        &mut |_| true,
    );
    listings::query_cores(
        cx,
        move |core, has_room| {
            let others = core.clients.iter().map(|(_, client)| client);
            Lines::of(
                others.filter(|c| c.session.identity.id != own_id && filter.admits(c)),
                has_room,
            )
        },
        move |cores, out| {
            let mut lines: Vec<_> = cores
                .iter()
                .chain([&own_line])
                .flat_map(Lines::iter)
                .collect();
            lines.sort_unstable_by_key(|&(id, _)| id);
            out.verbatim_joined(lines.iter().map(|&(_, line)| line));
        },
    );
    Ok(())
}

/// Clients' descriptions in one buffer, and each one's id and place in it.
#[derive(Default)]
struct Lines(String, Vec<(u64, Range<usize>)>);

impl Lines {
    fn of<'a>(clients: impl Iterator<Item = ClientView<'a>>, has_room: Meter) -> Self {
        let Self(mut text, mut places) = Self::default();
        for client in clients {
            let start = text.len();
            write!(text, "{client}").expect("a string takes any text");
            places.push((client.session.identity.id, start..text.len()));
            if !has_room(text.len() - start + size_of_val(&places[0])) {
                break;
            }
        }
        Self(text, places)
    }

    fn iter(&self) -> impl Iterator<Item = (u64, &str)> {
        self.1
            .iter()
            .map(|(id, place)| (*id, &self.0[place.clone()]))
    }
}

/// A CLIENT KILL whose victims are being disconnected. Its reply is sequenced
/// after their disconnects, so whatever follows it finds them gone.
#[derive(Clone, Copy)]
pub struct Kill {
    by_address_alone: bool,
    includes_caller: bool,
}

pub fn kill(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let filter = Filter::for_kill(arguments, &cx.core.users)?;
    let pause = cx.pause(Wait::Kill(Kill {
        by_address_alone: arguments.len() == 1,
        includes_caller: !filter.skips_caller && filter.admits(&own_view(cx)),
    }));
    let own_id = cx.session.identity.id;
    let ask = move |core: CoreView| {
        for (client, view) in core.clients.iter() {
            if view.session.identity.id != own_id && filter.admits(&view) {
                core.close_requests
                    .push(CloseRequest::Kill(client, Arc::clone(&pause)));
            }
        }
    };
    cx.query_cores(ask, |_, _| {});
    Ok(())
}

impl Kill {
    /// Returns whether the caller's connection stays open.
    pub fn finish(self, cx: &mut Context, others: u64) -> bool {
        match others + u64::from(self.includes_caller) {
            killed if !self.by_address_alone => cx.reply(|out| out.integer(killed)),
            0 => cx.reply_error(&Error::NoSuchClient),
            _ => cx.reply_ok(),
        }
        !self.includes_caller
    }
}

pub fn own_view<'a>(cx: &'a Context) -> ClientView<'a> {
    ClientView {
        session: cx.session,
        partial_request_bytes: 0,
        backlog_bytes: cx.backlog_bytes,
        now: cx.now,
    }
}
