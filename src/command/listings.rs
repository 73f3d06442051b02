//! Runs the commands whose answers grow with the number of clients or subscriptions.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Context, Error, Wait, peer_queries};
use crate::catalog::Command;
use crate::pipeline::CoreView;
use crate::resp::Writer;

/// Twice a long line of CLIENT LIST.
const CLIENT_BYTES: usize = 1 << 10;

/// Says whether a listing may take an entry of so many bytes. If not, it should stop.
pub type Meter<'a> = &'a mut dyn FnMut(usize) -> bool;

/// Gets the connection a permit for so many listings, or has it wait for one.
pub fn has_room(cx: &mut Context, command: &Command, listings: usize) -> bool {
    if cx.session.permit.is_some() {
        return true;
    }
    let server = &cx.core.server;
    let estimate_bytes = match command.name {
        "client|list" => CLIENT_BYTES * server.connections.load(Relaxed),
        // A subscription takes more than twice as much as its entry in a listing.
        _ => peer_queries::subscription_bytes(cx),
    };
    let permit = cx
        .core
        .budget
        .clone()
        .request_listing(listings, estimate_bytes, || cx.pause(Wait::Permit));
    cx.session.permit = Some(permit);
    cx.wait.is_none()
}

/// Like [`Context::query_cores`], but within the connection's permit.
pub fn query_cores<T: Send + 'static>(
    cx: &mut Context,
    ask: impl Fn(CoreView, Meter) -> T + Send + Sync + 'static,
    answer: impl Fn(Vec<T>, &mut Writer) + Send + Sync + 'static,
) {
    let permit = cx
        .session
        .permit
        .clone()
        .expect("the table marks every listing");
    let metered = Arc::clone(&permit);
    cx.query_cores(
        move |core| metered.meter(|has_room| ask(core, has_room)),
        move |parts, out| {
            match permit.is_refused() {
                true => _ = out.error(&Error::ListingTooLarge.to_bytes()),
                false => answer(parts, out),
            }
            permit.discharge();
        },
    );
}
