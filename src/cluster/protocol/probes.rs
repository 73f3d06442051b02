//! Whether messages make the round trip through the stream.
//!
//! A *probe* is an empty message that a node stores in the stream, and then waits to read.

use std::time::Duration;

/// How long a round trip counts. It spans several probes, so that one may be lost or late.
const PROOF_LIFETIME: Duration = Duration::from_secs(10);

/// The probes of one reading of the stream.
#[derive(Default)]
pub struct Probes {
    /// The position of the latest message read.
    position: u64,
    /// The position of the oldest probe that is stored and not yet read.
    awaited: Option<u64>,
    proven_at: Option<Duration>,
}

impl Probes {
    pub fn on_stored(&mut self, position: u64, now: Duration) {
        // The probe itself can arrive before its acknowledgement.
        if position <= self.position {
            self.proven_at = Some(now);
        } else {
            self.awaited.get_or_insert(position);
        }
    }

    pub fn on_refused(&mut self) {
        (self.awaited, self.proven_at) = (None, None);
    }

    /// A node that is behind keeps its proof for as long as it advances towards its probe.
    pub fn on_read(&mut self, position: u64, now: Duration) {
        self.position = position;
        let has_returned = self.awaited.take_if(|probe| *probe <= position).is_some();
        if has_returned || (self.awaited.is_some() && self.is_proven(now)) {
            self.proven_at = Some(now);
        }
    }

    pub fn is_proven(&self, now: Duration) -> bool {
        self.proven_at.is_some_and(|at| now < at + PROOF_LIFETIME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Duration = Duration::ZERO;

    fn proven() -> Probes {
        let mut probes = Probes::default();
        probes.on_read(1, START);
        probes.on_stored(1, START);
        assert!(probes.is_proven(START));
        probes
    }

    #[test]
    fn a_probe_must_be_both_stored_and_read() {
        let mut probes = Probes::default();
        probes.on_read(1, START);
        probes.on_stored(3, START);
        probes.on_read(2, START);
        probes.on_stored(4, START);
        assert!(!probes.is_proven(START));
        probes.on_read(3, START);
        assert!(probes.is_proven(START));
    }

    #[test]
    fn reading_alone_or_storing_alone_keeps_no_proof() {
        let (mut reading, mut storing) = (proven(), proven());
        reading.on_read(2, PROOF_LIFETIME / 2);
        storing.on_stored(2, PROOF_LIFETIME / 2);
        assert!(!reading.is_proven(PROOF_LIFETIME) && !storing.is_proven(PROOF_LIFETIME));
    }

    #[test]
    fn a_node_that_is_behind_keeps_its_proof_while_it_advances() {
        let mut probes = proven();
        probes.on_stored(1000, START);
        for position in 2..100 {
            let now = PROOF_LIFETIME / 4 * position;
            assert!(probes.is_proven(now));
            probes.on_read(position.into(), now);
        }
    }

    #[test]
    fn a_refusal_ends_the_proof_at_once() {
        let mut probes = proven();
        probes.on_stored(2, START);
        probes.on_refused();
        probes.on_read(2, START);
        assert!(!probes.is_proven(START));
    }
}
