//! Divides the slots of Redis Cluster among nodes, by rendezvous hashing of their addresses.
//!
//! Each block of slots goes to the address that scores highest for it. So a node that comes or goes
//! moves only its own blocks, and gets the same ones after a restart.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use crc::{CRC_64_XZ, Crc};
use itertools::Itertools;

use super::Member;

pub const SLOTS: u64 = 16_384;
/// More blocks would make the shares more even, and CLUSTER SLOTS longer.
const BLOCKS: u64 = 256;
const BLOCK_SLOTS: u64 = SLOTS / BLOCKS;

/// All slots in ascending ranges, each with its owner's index in `members`. Of the members that
/// share an address, the one with the lowest id owns that address's slots.
pub fn assign(members: &[Member]) -> Vec<(RangeInclusive<u64>, usize)> {
    let hashes: Vec<_> = members.iter().map(address_hash).collect();
    let owned_block = |block| {
        let rank = |&index: &usize| (score(hashes[index], block), Reverse(members[index].id));
        let owner = (0..members.len()).max_by_key(rank)?;
        Some((block * BLOCK_SLOTS..=(block + 1) * BLOCK_SLOTS - 1, owner))
    };
    let blocks = (0..BLOCKS).filter_map(owned_block);
    let ranges = blocks.coalesce(|left, right| match left.1 == right.1 {
        true => Ok((*left.0.start()..=*right.0.end(), left.1)),
        false => Err((left, right)),
    });
    ranges.collect()
}

/// The same on every machine and in every release, unlike the hashers of tables.
fn address_hash(member: &Member) -> u64 {
    static CRC64: Crc<u64> = Crc::<u64>::new(&CRC_64_XZ);
    let address = format!("{} {} {}", member.host, member.port, member.tls_port);
    CRC64.checksum(address.as_bytes())
}

/// The output number `block` of SplitMix64, seeded with the address.
fn score(address_hash: u64, block: u64) -> u64 {
    let mut bits = address_hash.wrapping_add(block.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::NodeId;

    /// The ids are new at each call, as after a restart.
    fn members(subnet: usize, count: usize) -> Vec<Member> {
        let member = |number| Member {
            id: NodeId::random(),
            host: format!("10.0.{subnet}.{number}"),
            port: 6379,
            tls_port: 0,
        };
        (0..count).map(member).collect()
    }

    /// The owner of each slot.
    fn owners(members: &[Member]) -> Vec<&Member> {
        let mut owners = Vec::new();
        for (range, owner) in assign(members) {
            assert_eq!(*range.start(), owners.len() as u64);
            owners.extend(range.map(|_| &members[owner]));
        }
        assert_eq!(owners.len() as u64, SLOTS);
        owners
    }

    #[test]
    fn a_node_alone_has_one_range() {
        assert_eq!(assign(&members(0, 1)), [(0..=SLOTS - 1, 0)]);
    }

    #[test]
    fn a_node_that_leaves_moves_only_its_own_slots() {
        let all = members(0, 6);
        for leaver in 0..all.len() {
            let mut rest = members(0, 6);
            let gone = rest.remove(leaver);
            rest.reverse();
            for (before, after) in owners(&all).into_iter().zip(owners(&rest)) {
                assert!(before.host == after.host || before.host == gone.host);
            }
        }
    }

    #[test]
    fn shares_are_roughly_even() {
        for (subnet, count) in (0..50).cartesian_product(2..=5) {
            let mut shares = vec![0; count];
            for (range, owner) in assign(&members(subnet, count)) {
                shares[owner] += range.count() * count * 100;
            }
            let is_fair = |share| (55..=145).contains(&(share / SLOTS as usize));
            assert!(shares.into_iter().all(is_fair), "{subnet}, {count}");
        }
    }

    #[test]
    fn of_two_nodes_at_one_address_the_lower_id_has_the_slots() {
        let mut twice = [members(0, 3), members(0, 3)].concat();
        twice.sort_by_key(|member| Reverse(member.id));
        let once = twice.iter().rev().unique_by(|member| &member.host);
        let once: Vec<_> = once.cloned().collect();
        assert!(owners(&twice) == owners(&once));
    }
}
