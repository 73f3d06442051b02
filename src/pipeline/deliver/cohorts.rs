//! Lets subscribers share short messages that alternate between channels.
//!
//! A *cohort* is the subscribers that a stretch of a batch treats alike: they have the same
//! protocol, and are in the same ones of the groups that it reaches. A cohort's messages are
//! gathered once, and each member then takes the lot by reference. Cohorts are worked out anew
//! for each stretch, at the cost of two deliveries to each group, so joining costs nothing.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::framing::{Framing, SHARE_BYTES, Sharing};
use super::members::GroupMembers;
use crate::ids::ClientId;
use crate::output::{Chunk, Lane, Outboxes};
use crate::pipeline::batch::Batch;
use crate::resp::Protocol;
use crate::routing::Target;

/// Cohorts must save all but one in this many copies, or they are not worth finding.
const LEAST_SAVING: usize = 3;

/// Whether the average group that a batch reaches is large enough for such a saving.
pub fn is_wide(batch: &Batch) -> bool {
    let groups: usize = batch.matches().map(|matches| matches.pushes.len()).sum();
    let members: u64 = batch.matches().map(|matches| matches.subscribers).sum();
    groups > 1 && members >= (LEAST_SAVING * groups) as u64
}

#[derive(Default)]
pub struct Cohorts {
    groups: FxHashMap<Target, Reach>,
    /// Each group's cohorts, one list after the other.
    lists: Vec<u32>,
    cohorts: Vec<Cohort>,
    /// The clients that the stretch reaches.
    members: Vec<ClientId>,
    /// Indexed by client. 0 stands for none.
    cohort_of: Vec<u32>,
}

#[derive(Default)]
struct Reach {
    runs: usize,
    list: Range<usize>,
}

#[derive(Default)]
struct Cohort {
    protocol: Protocol,
    size: usize,
    /// Its only member, if it has only one.
    member: Option<ClientId>,
    /// The latest group to have looked at it, and where that sent its members.
    seen_by: usize,
    successor: u32,
    frames: Vec<u8>,
    shared: Option<Chunk>,
}

impl Cohorts {
    #[inline]
    pub fn are_formed(&self) -> bool {
        !self.members.is_empty()
    }

    /// Forms cohorts for pushes to these groups, if that pays. Until they are
    /// [dissolved](Self::dissolve), all output for the groups' members must pass through here.
    pub fn form(
        &mut self,
        targets: impl Iterator<Item = Target>,
        groups: &GroupMembers,
        outboxes: &Outboxes,
    ) {
        targets.for_each(|target| self.groups.entry(target).or_default().runs += 1);
        let sizes = self
            .groups
            .iter()
            .map(|(&target, reach)| (reach.runs, groups.members(target).len()));
        let (copies, memberships) = sizes.fold((0, 0), |(copies, all), (runs, size)| {
            (copies + runs * size, all + size)
        });
        if copies > 0 && LEAST_SAVING * memberships <= copies {
            self.refine(groups, outboxes);
            let gathers: usize = self
                .groups
                .values()
                .map(|reach| reach.runs * reach.list.len())
                .sum();
            if LEAST_SAVING * gathers <= copies {
                return;
            }
        }
        self.clear();
    }

    /// Returns the bytes that this has copied.
    #[inline(never)]
    pub fn push(&mut self, framing: Framing, target: Target, outboxes: &mut Outboxes) -> usize {
        let list = &self.lists[self.groups[&target].list.clone()];
        let mut sharing = Sharing::new(framing);
        for &cohort in list {
            let cohort = &mut self.cohorts[cohort as usize];
            match cohort.member {
                Some(client) => {
                    outboxes.append(client, Lane::Pushes, |outbox| sharing.append_to(outbox))
                }
                None => framing.encode(cohort.protocol, &mut cohort.frames),
            }
        }
        list.len() * framing.copied_bytes()
    }

    /// Hands each member what its cohort has gathered. Returns the bytes that this has taken.
    pub fn dissolve(&mut self, outboxes: &mut Outboxes) -> usize {
        let mut bytes = 0;
        for &client in &self.members {
            let cohort = &mut self.cohorts[self.cohort_of[client.index()] as usize];
            if cohort.frames.len() >= SHARE_BYTES {
                cohort.frames.shrink_to_fit();
                cohort.shared = Some(Chunk::new(std::mem::take(&mut cohort.frames)));
            }
            bytes += size_of::<Chunk>() + cohort.frames.len();
            if let Some(chunk) = &cohort.shared {
                outboxes.append(client, Lane::Pushes, |outbox| outbox.share(chunk.clone()));
            } else if !cohort.frames.is_empty() {
                outboxes.append(client, Lane::Pushes, |outbox| {
                    outbox.tail().extend_from_slice(&cohort.frames)
                });
            }
        }
        self.clear();
        bytes
    }

    /// Each group in turn splits every cohort into those who are in it and those who are not.
    fn refine(&mut self, groups: &GroupMembers, outboxes: &Outboxes) {
        self.cohort_of.resize(outboxes.slots(), 0);
        // Cohort 0 is unused. Clients start in 1 (RESP2) or 2 (RESP3).
        for protocol in [Protocol::Resp2, Protocol::Resp2, Protocol::Resp3] {
            self.cohorts.push(Cohort {
                protocol,
                ..Cohort::default()
            });
        }
        for (pass, &target) in (1..).zip(self.groups.keys()) {
            for client in groups.members(target) {
                let cohort = &mut self.cohort_of[client.index()];
                if *cohort == 0 {
                    *cohort = 1 + outboxes.protocol(client) as u32;
                    self.members.push(client);
                }
                let unused = self.cohorts.len() as u32;
                let old = &mut self.cohorts[*cohort as usize];
                if std::mem::replace(&mut old.seen_by, pass) == pass {
                    *cohort = old.successor;
                } else {
                    (old.successor, *cohort) = (unused, unused);
                    let protocol = old.protocol;
                    self.cohorts.push(Cohort {
                        protocol,
                        ..Cohort::default()
                    });
                }
            }
        }
        for &client in &self.members {
            let cohort = &mut self.cohorts[self.cohort_of[client.index()] as usize];
            cohort.size += 1;
            cohort.member = (cohort.size == 1).then_some(client);
        }
        for (pass, (&target, reach)) in (self.groups.len() + 1..).zip(&mut self.groups) {
            let start = self.lists.len();
            for client in groups.members(target) {
                let cohort = self.cohort_of[client.index()];
                if std::mem::replace(&mut self.cohorts[cohort as usize].seen_by, pass) != pass {
                    self.lists.push(cohort);
                }
            }
            reach.list = start..self.lists.len();
        }
    }

    fn clear(&mut self) {
        self.members
            .drain(..)
            .for_each(|client| self.cohort_of[client.index()] = 0);
        (self.groups, self.lists, self.cohorts) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::Waker;

    use super::*;
    use crate::output::Budget;
    use crate::sync::Doorbell;

    #[test]
    fn a_stretch_that_reaches_nobody_leaves_nothing() {
        let doorbell = Arc::new(Doorbell::new(Waker::noop().clone()));
        let budget = Budget::for_each_core(&[doorbell]).next().unwrap();
        let mut cohorts = Cohorts::default();
        cohorts.form(
            [].into_iter(),
            &GroupMembers::default(),
            &Outboxes::new(budget),
        );
        assert!(cohorts.cohorts.is_empty());
    }
}
