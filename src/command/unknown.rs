//! Logs each unknown command once, since many libraries swallow the error.

use super::{Arguments, Context};
use crate::access::KEY_COMMANDS;
use crate::log::user_data;

const MAX_NAMES: usize = 256;
const KEPT_NAME_BYTES: usize = 64;

#[cold]
pub fn report(cx: &Context, request: Arguments) {
    // A whole command that is quoted as one word may have a password after its first space.
    let start = request.name.iter().take(KEPT_NAME_BYTES);
    let name = start.take_while(|byte| !byte.is_ascii_whitespace());
    let name = Vec::from_iter(name.map(u8::to_ascii_uppercase));
    // A client without a password must not use up the names.
    if is_probe(&name, request) || cx.session.login.is_awaited() {
        return;
    }
    let mut logged = cx.core.server.diagnostics.unknown_commands();
    if logged.len() < MAX_NAMES && logged.insert(name.clone()) {
        let mut key_commands = KEY_COMMANDS.split(' ');
        let advice = match key_commands.any(|key| key.as_bytes().eq_ignore_ascii_case(&name)) {
            true => ": corecast does Pub/Sub only, so keys need a Redis of their own",
            false => "",
        };
        tracing::warn!(
            command = %user_data(&name),
            id = cx.session.identity.id,
            name = %user_data(cx.session.name.as_bytes()),
            address = %cx.session.identity.peer,
            library = %user_data(cx.session.library_name.as_bytes()),
            "a client sent an unknown command{advice}"
        );
        if logged.len() == MAX_NAMES {
            tracing::warn!("no further unknown commands will be logged");
        }
    }
}

/// Whether a library sends this when it connects, and does as well with an error.
fn is_probe(name: &[u8], arguments: Arguments) -> bool {
    match (name, &Vec::from_iter(arguments.take(6))[..]) {
        // StackExchange.Redis asks whether this is a sentinel, which master to prefer, and
        // whether this is a replica.
        (b"SENTINEL", [b"MASTERS"]) | (b"GET", [b"__Booksleeve_TieBreak"]) => true,
        (b"SET", [_, value, b"PX", b"1", b"NX"]) => value.ends_with(b"-read-only"),
        // Redisson looks for a cluster, with a script that gets these two keys.
        (b"GET", [b"test1" | b"test2"]) => true,
        _ => false,
    }
}
