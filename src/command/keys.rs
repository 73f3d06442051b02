//! The commands of Redis that need keys. They are unknown here like any other,
//! but they show that an application expects more than Pub/Sub, so the first is logged.

use crate::access::KEY_COMMANDS;
use crate::server::Server;

pub fn explain_first(server: &Server, name: &[u8]) {
    let mut known = KEY_COMMANDS.split(' ');
    if !server.has_seen_key_command()
        && let Some(command) = known.find(|known| known.as_bytes().eq_ignore_ascii_case(name))
        && server.is_first_key_command()
    {
        tracing::warn!(
            "a client sent {} and got \"unknown command\": corecast does Pub/Sub only and stores \
             nothing, so keys need a Redis of their own",
            command.to_uppercase()
        );
    }
}
