//! Commands about the broker as a whole: INFO, CONFIG, TIME, ROLE and SHUTDOWN.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Arguments, Context, Error, MAX_PATTERN_BYTES, Wait};
use crate::catalog::COMMANDS;
use crate::counters::Counters;
use crate::server::info;

pub fn info(cx: &mut Context, sections: Arguments) -> Result<(), Error> {
    let sections: Vec<_> = sections.map(<[u8]>::to_ascii_lowercase).collect();
    // Asked here, because every later batch would wait for it if the answer did that.
    let (server, usage) = (Arc::clone(&cx.core.server), cx.core.server.host.usage());
    cx.query_cores(
        |core| core.clients.report(core.routes, core.counters),
        move |cores, out| {
            let names: Vec<_> = COMMANDS.iter().map(|command| command.name).collect();
            out.verbatim(&info::render(&server, usage, &cores, &names, &sections));
        },
    );
    // The query sees each connection's latest state, so the caller's must not run ahead.
    cx.wait_for_core_queries();
    Ok(())
}

pub fn config_get(cx: &mut Context, globs: Arguments) -> Result<(), Error> {
    if globs.into_iter().any(|glob| glob.len() > MAX_PATTERN_BYTES) {
        return Err(Error::PatternTooLong);
    }
    let config = cx.core.server.config();
    let mut settings = BTreeMap::new();
    globs.for_each(|glob| settings.extend(config.get(glob)));
    cx.reply(|out| {
        settings
            .iter()
            .fold(out.map(settings.len()), |out, (name, value)| {
                out.bulk(name).bulk(value)
            })
    });
    Ok(())
}

pub fn config_set(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let pairs: Vec<_> = arguments.pairs().ok_or(Error::Syntax)?.collect();
    cx.core.server.reconfigure(&pairs).map_err(Error::Setting)?;
    // Every core takes up the new settings before it answers this query.
    cx.query_cores(|_| (), |_, out| _ = out.status("OK"));
    cx.wait_for_core_queries();
    Ok(())
}

pub fn config_resetstat(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    cx.core.server.reset_counters();
    cx.query_cores(
        |core| *core.counters = Counters::default(),
        |_, out| _ = out.status("OK"),
    );
    cx.wait_for_core_queries();
    Ok(())
}

pub fn time(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let time = cx.core.server.host.unix_time();
    let [seconds, microseconds] =
        [time.as_secs(), time.subsec_micros().into()].map(|n| n.to_string());
    cx.reply(|out| out.array(2).bulk(seconds).bulk(microseconds));
    Ok(())
}

/// There are no keys for DBSIZE to count, and no events for LATENCY RESET to forget.
pub fn count_nothing(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    cx.reply(|out| out.integer(0));
    Ok(())
}

pub fn role(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    cx.reply(|out| out.array(3).bulk("master").integer(0).array(0));
    Ok(())
}

/// The options are about saving and about replicas, so none of them makes a difference.
pub fn shutdown(cx: &mut Context, options: Arguments) -> Result<(), Error> {
    let options: Vec<_> = options.map(<[u8]>::to_ascii_lowercase).collect();
    let has = |option: &[u8]| options.iter().any(|given| given == option);
    let is_known = |option: &Vec<u8>| matches!(&**option, b"save" | b"nosave" | b"now" | b"force");
    if options == [b"abort"] {
        return Err(Error::NoShutdown);
    } else if !options.iter().all(is_known) || has(b"save") && has(b"nosave") {
        return Err(Error::Syntax);
    }
    tracing::info!(address = %cx.session.identity.peer, "a client asks for a shutdown");
    cx.core.server.host.request_stop();
    cx.wait = Some(Wait::Shutdown);
    Ok(())
}
