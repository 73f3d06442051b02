//! Checks the order of arrival: a subscription change that has reached the broker is run before
//! any publish or query that is sent later, whether or not anybody has waited for its ack.

use crate::model::{Command, Role};
use crate::rig::{Client, Rig};
use crate::workload::Script;

/// A change is behind its connection's unread requests if there is this much of them.
const UNREAD_BYTES: usize = 16 << 10;

/// A request that has been run.
pub struct Execution {
    pub client: Client,
    pub request: usize,
    pub role: Role,
}

/// `history` is in the order of running.
pub fn check(rig: &Rig, scripts: &[Script], history: &[Execution]) -> Result<(), String> {
    let mut roles: Vec<_> = scripts.iter().map(|_| Vec::new()).collect();
    let mut sent_last = (None, (0, 0));
    for &Execution {
        client,
        request,
        role,
    } in history
    {
        let (wire, requests) = (rig.wire(client), &scripts[client].requests);
        let arrived = wire.sent.time_of(requests[request].1.end - 1);
        let is_held_up = |((_, place), &role): (&(_, std::ops::Range<usize>), &Role)| {
            let [read, run] = [&wire.read, &wire.run].map(|it| it.time_of(place.end - 1));
            let is_far_ahead = requests[request].1.start - place.start >= UNREAD_BYTES;
            run > arrived && is_far_ahead
                || run > sent_last.0 && (role == Role::Observer || read < sent_last.0)
        };
        // A listing can pause its connection, with the rest of what has been read.
        let previous = request.checked_sub(1).map(|index| &requests[index].0);
        let is_paused = matches!(previous, Some(Command::Channels(..) | Command::Exec))
            && wire.read.time_of(requests[request].1.end - 1)
                <= wire.run.time_of(requests[request].1.start.max(1) - 1);
        match role {
            Role::Observer => sent_last = sent_last.max((arrived, (client, request))),
            Role::Change
                if arrived < sent_last.0
                    && !is_paused
                    && !requests.iter().zip(&roles[client]).any(is_held_up) =>
            {
                let later = sent_last.1;
                return Err(format!(
                    "the change {:?} was overtaken by request {later:?}, which was sent later",
                    (client, request)
                ));
            }
            Role::Change | Role::Other => {}
        }
        roles[client].push(role);
    }
    Ok(())
}
