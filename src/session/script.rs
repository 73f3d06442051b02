//! The script that a connection is running.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::catalog::CommandId;
use crate::ids::Ticket;
use crate::script::{Coroutine, Digest};

/// Its connection is paused or at the fence, and so stays on the core that has the coroutine.
pub(crate) struct RunningScript {
    /// EVAL, or one of its variants.
    pub command: CommandId,
    pub digest: Digest,
    /// What its slices have taken.
    pub time: Duration,
    /// Set at its first publish, if replies wait for NATS. No publish of its has an earlier ticket.
    pub first_ticket: Option<Ticket>,
    pub coroutine: Coroutine,
    pub state: ScriptState,
}

pub(crate) enum ScriptState {
    New,
    /// This request has yet to be planned.
    Calling(Vec<u8>),
    /// The delivery stage puts the reply here.
    Called(Arc<OnceLock<Vec<u8>>>),
}

impl RunningScript {
    /// The memory that it keeps outside the interpreter, which has a limit of its own.
    pub fn footprint(&self) -> usize {
        match &self.state {
            ScriptState::New => 0,
            ScriptState::Calling(request) => request.capacity(),
            ScriptState::Called(reply) => reply.get().map_or(0, Vec::capacity),
        }
    }
}
