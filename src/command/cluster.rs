//! CLUSTER. Any node serves any channel; the slots only spread cluster clients over the nodes.

use std::ops::RangeInclusive;

use super::{Arguments, Context, Error};
use crate::cluster::slots::{self, SLOTS};
use crate::cluster::{Member, NodeId};
use crate::resp::Writer;
use crate::session::Address;

static CRC16: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_XMODEM);

/// A live node, as the calling client can reach it.
struct SlotOwner {
    id: NodeId,
    host: String,
    port: u64,
    slots: Vec<RangeInclusive<u64>>,
}

/// Lists the nodes by id, so that those which see the same peers give the same answer.
fn live_nodes(cx: &Context) -> Vec<SlotOwner> {
    let server = &cx.core.server;
    let (host, uses_tls) = match &cx.session.identity.local {
        Address::Tcp(at) => (at.ip().to_string(), at.port() == server.config().tls.port),
        // Clients take an empty address for the one that they already use.
        Address::Unix(_) => (String::new(), false),
    };
    let status = server.link.get().map(|link| link.status().clone());
    let (status, myself) = (status.unwrap_or_default(), server.member(host));
    let port = |node: &Member| if uses_tls { node.tls_port } else { node.port };
    let mut members = status.peers;
    members.retain(|peer| port(peer) != 0);
    // The slots follow the address that the other nodes know, whichever one the caller used.
    members.push(status.announced.unwrap_or_else(|| myself.clone()));
    members.sort_unstable_by_key(|member| member.id);
    let node = |member: &Member| {
        let shown = if member.id == myself.id {
            &myself
        } else {
            member
        };
        SlotOwner {
            id: shown.id,
            port: port(shown).into(),
            host: shown.host.clone(),
            slots: Vec::new(),
        }
    };
    let mut nodes: Vec<_> = members.iter().map(node).collect();
    for (range, owner) in slots::assign(&members) {
        nodes[owner].slots.push(range);
    }
    nodes
}

pub fn info(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let nodes = live_nodes(cx);
    let owners = nodes.iter().filter(|node| !node.slots.is_empty());
    let figures = [
        ("slots_assigned", SLOTS),
        ("slots_ok", SLOTS),
        ("slots_pfail", 0),
        ("slots_fail", 0),
        ("known_nodes", nodes.len() as u64),
        ("size", owners.count() as u64),
        ("current_epoch", 1),
        ("my_epoch", 1),
    ];
    let lines = figures.map(|(name, value)| format!("cluster_{name}:{value}\r\n"));
    cx.reply(|out| out.verbatim(&format!("cluster_state:ok\r\n{}", lines.concat())));
    Ok(())
}

pub fn slots(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let nodes = live_nodes(cx);
    let mut ranges = Vec::new();
    for node in &nodes {
        ranges.extend(node.slots.iter().map(|range| (range, node)));
    }
    ranges.sort_unstable_by_key(|(range, _)| range.start());
    list(cx, &ranges, |(range, node), out| {
        out.array(3).integer(*range.start()).integer(*range.end());
        out.array(4).bulk(&node.host).integer(node.port);
        out.bulk(node.id.to_string()).map(0);
    })
}

pub fn shards(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    list(cx, &live_nodes(cx), |node, out| {
        out.map(2).bulk("slots").array(2 * node.slots.len());
        for range in &node.slots {
            out.integer(*range.start()).integer(*range.end());
        }
        out.bulk("nodes").array(1).map(7);
        out.bulk("id").bulk(node.id.to_string());
        out.bulk("port").integer(node.port);
        out.bulk("ip").bulk(&node.host);
        out.bulk("endpoint").bulk(&node.host);
        out.bulk("role").bulk("master");
        out.bulk("replication-offset").integer(0);
        out.bulk("health").bulk("online");
    })
}

fn list<T>(cx: &mut Context, items: &[T], describe: fn(&T, &mut Writer)) -> Result<(), Error> {
    cx.reply(|out| {
        out.array(items.len());
        items.iter().for_each(|item| describe(item, out));
        out
    });
    Ok(())
}

pub fn nodes(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let line = |node: &SlotOwner| {
        let SlotOwner { id, host, port, .. } = node;
        let is_myself = *id == cx.core.server.run_id;
        let flags = if is_myself { "myself,master" } else { "master" };
        let range = |range: &RangeInclusive<u64>| format!(" {}-{}", range.start(), range.end());
        let slots: String = node.slots.iter().map(range).collect();
        format!("{id} {host}:{port}@0 {flags} - 0 0 1 connected{slots}\n")
    };
    let text: String = live_nodes(cx).iter().map(line).collect();
    cx.reply(|out| out.verbatim(&text));
    Ok(())
}

pub fn myid(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let id = cx.core.server.run_id.to_string();
    cx.reply(|out| out.bulk(id));
    Ok(())
}

/// Only the part between the first `{` and the next `}` is hashed, if it is not empty.
pub fn keyslot(cx: &mut Context, arguments: Arguments) -> Result<(), Error> {
    let name = arguments.word(0);
    let after_brace = memchr::memchr(b'{', name).map(|open| &name[open + 1..]);
    let tag = after_brace.and_then(|rest| Some(&rest[..memchr::memchr(b'}', rest)?]));
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(name);
    let checksum = CRC16.checksum(hashed);
    cx.reply(|out| out.integer(u64::from(checksum) % SLOTS));
    Ok(())
}

pub fn accept(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    cx.reply_ok();
    Ok(())
}
