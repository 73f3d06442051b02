//! The subcommands of CLIENT that turn an option on or off. All but NO-EVICT are about keys or
//! replicas, so they are checked and remembered as in Redis, and have nothing to act on.

use super::{Arguments, Context, Error};
use crate::resp::parse_integer;
use crate::session::{Tracking, TrackingMode};

const MAX_PREFIX_BYTES: usize = 16 << 10;

pub fn no_evict(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    cx.session.options.no_evict = switch(arguments.word(0))?;
    cx.reply_ok();
    Ok(())
}

pub fn no_touch(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    cx.session.options.no_touch = switch(arguments.word(0))?;
    cx.reply_ok();
    Ok(())
}

/// Valkey ignores the capabilities that it does not know, and none matters here.
pub fn capa(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    cx.reply_ok();
    Ok(())
}

pub fn tracking(cx: &mut Context, mut arguments: Arguments) -> Result<(), Error> {
    let is_on = switch(arguments.next().unwrap_or_default())?;
    let mut wanted = Tracking {
        mode: TrackingMode::Default,
        redirect: 0,
        no_loop: false,
        has_exception: false,
        prefixes: Vec::new(),
        _counted: cx.core.server.diagnostics.tracking_clients.clone(),
    };
    let [mut broadcast, mut opt_in, mut opt_out] = [false; 3];
    while let Some(option) = arguments.next() {
        let mut value = || arguments.next().ok_or(Error::Syntax);
        match &*option.to_ascii_lowercase() {
            b"bcast" => broadcast = true,
            b"optin" => opt_in = true,
            b"optout" => opt_out = true,
            b"noloop" => wanted.no_loop = true,
            b"prefix" => wanted.prefixes.push(value()?.into()),
            b"redirect" if wanted.redirect != 0 => return Err(Error::SecondRedirect),
            b"redirect" => match parse_integer(value()?).ok_or(Error::NotAnInteger)? {
                id @ 1.. => wanted.redirect = id,
                _ => return Err(Error::NoSuchRedirect),
            },
            _ => return Err(Error::Syntax),
        }
    }
    let current = &mut cx.session.options.tracking;
    if is_on {
        wanted.mode = match (broadcast, opt_in, opt_out) {
            (false, ..) if !wanted.prefixes.is_empty() => return Err(Error::PrefixWithoutBcast),
            (false, false, false) => TrackingMode::Default,
            (true, false, false) => TrackingMode::Broadcast,
            (false, true, false) => TrackingMode::OptIn,
            (false, false, true) => TrackingMode::OptOut,
            (false, true, true) => return Err(Error::OptInAndOptOut),
            (true, ..) => return Err(Error::OptWithBcast),
        };
        *current = Some(Box::new(merge(wanted, current.as_deref())?));
    } else {
        *current = None;
    }
    cx.reply_ok();
    Ok(())
}

/// Turning tracking on again keeps the earlier prefixes.
fn merge(mut wanted: Tracking, current: Option<&Tracking>) -> Result<Tracking, Error> {
    use TrackingMode::{Broadcast, OptIn, OptOut};
    if wanted.mode == Broadcast && wanted.prefixes.is_empty() {
        wanted.prefixes.push(Box::default());
    }
    if let Some(current) = current {
        if (current.mode == Broadcast) != (wanted.mode == Broadcast) {
            return Err(Error::TrackingSwitch("BCAST mode on/off"));
        } else if let (OptIn, OptOut) | (OptOut, OptIn) = (current.mode, wanted.mode) {
            return Err(Error::TrackingSwitch("OPTIN/OPTOUT mode"));
        }
        wanted.prefixes.extend_from_slice(&current.prefixes);
    }
    wanted.prefixes.sort_unstable();
    wanted.prefixes.dedup();
    let sizes = wanted.prefixes.iter().map(|it| size_of_val(it) + it.len());
    match sizes.sum() {
        0..=MAX_PREFIX_BYTES => Ok(wanted),
        _ => Err(Error::PrefixesTooLong),
    }
}

pub fn caching(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let tracking = cx.session.options.tracking.as_mut();
    let tracking = tracking.ok_or(Error::CachingWithoutTracking)?;
    match (&*arguments.word(0).to_ascii_lowercase(), tracking.mode) {
        (b"yes", TrackingMode::OptIn) | (b"no", TrackingMode::OptOut) => {}
        (b"yes", _) => return Err(Error::CachingNeedsMode("YES", "OPTIN")),
        (b"no", _) => return Err(Error::CachingNeedsMode("NO", "OPTOUT")),
        _ => return Err(Error::Syntax),
    }
    tracking.has_exception = true;
    cx.reply_ok();
    Ok(())
}

pub fn getredir(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let redirect = cx.session.options.redirect();
    cx.reply(|out| out.signed(redirect));
    Ok(())
}

pub fn trackinginfo(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let (mut flags, mut prefixes) = (vec!["off"], Vec::new());
    if let Some(tracking) = &cx.session.options.tracking {
        flags = vec!["on"];
        flags.extend::<&[&str]>(match (tracking.mode, tracking.has_exception) {
            (TrackingMode::Default, _) => &[],
            (TrackingMode::Broadcast, _) => &["bcast"],
            (TrackingMode::OptIn, false) => &["optin"],
            (TrackingMode::OptIn, true) => &["optin", "caching-yes"],
            (TrackingMode::OptOut, false) => &["optout"],
            (TrackingMode::OptOut, true) => &["optout", "caching-no"],
        });
        flags.extend(tracking.no_loop.then_some("noloop"));
        prefixes.clone_from(&tracking.prefixes);
    }
    let redirect = cx.session.options.redirect();
    cx.reply(|out| {
        out.map(3).bulk("flags").set(flags.len());
        flags.iter().for_each(|flag| _ = out.bulk(flag));
        out.bulk("redirect").signed(redirect);
        out.bulk("prefixes").array(prefixes.len());
        prefixes.iter().fold(out, |out, prefix| out.bulk(prefix))
    });
    Ok(())
}

fn switch(word: &[u8]) -> Result<bool, Error> {
    match &*word.to_ascii_lowercase() {
        b"on" => Ok(true),
        b"off" => Ok(false),
        _ => Err(Error::Syntax),
    }
}
