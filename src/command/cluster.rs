//! CLUSTER. Any node serves any channel; the slots only spread cluster clients over the nodes.

use super::{Arguments, Context, Error};
use crate::cluster::{Member, NodeId};
use crate::resp::Writer;
use crate::session::Address;

const SLOTS: u64 = 16_384;
static CRC16: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_XMODEM);

/// A live node, as the calling client can reach it.
struct SlotOwner {
    id: NodeId,
    host: String,
    port: u64,
    first_slot: u64,
    last_slot: u64,
}

/// Lists the nodes by id, so that those which see the same peers give the same answer.
fn live_nodes(cx: &Context) -> Vec<SlotOwner> {
    let server = &cx.core.server;
    let (host, uses_tls) = match &cx.session.identity.local {
        Address::Tcp(at) => (at.ip().to_string(), at.port() == server.config().tls.port),
        // Clients take an empty address for the one that they already use.
        Address::Unix(_) => (String::new(), false),
    };
    let link = server.link.get();
    let mut members = link.map_or_else(Vec::new, |link| link.status().peers.clone());
    let port = |node: &Member| if uses_tls { node.tls_port } else { node.port };
    members.retain(|peer| port(peer) != 0);
    members.push(server.member(host));
    members.sort_unstable_by_key(|member| member.id);
    let count = members.len() as u64;
    let node = |(rank, member): (u64, Member)| SlotOwner {
        id: member.id,
        port: port(&member).into(),
        host: member.host,
        first_slot: rank * SLOTS / count,
        last_slot: (rank + 1) * SLOTS / count - 1,
    };
    (0..).zip(members).map(node).collect()
}

pub fn info(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let nodes = live_nodes(cx).len() as u64;
    let figures = [
        ("slots_assigned", SLOTS),
        ("slots_ok", SLOTS),
        ("slots_pfail", 0),
        ("slots_fail", 0),
        ("known_nodes", nodes),
        ("size", nodes),
        ("current_epoch", 1),
        ("my_epoch", 1),
    ];
    let lines = figures.map(|(name, value)| format!("cluster_{name}:{value}\r\n"));
    cx.reply(|out| out.verbatim(&format!("cluster_state:ok\r\n{}", lines.concat())));
    Ok(())
}

pub fn slots(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    list_nodes(cx, |node, out| {
        out.array(3)
            .integer(node.first_slot)
            .integer(node.last_slot);
        out.array(4).bulk(&node.host).integer(node.port);
        out.bulk(node.id.to_string()).map(0);
    })
}

pub fn shards(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    list_nodes(cx, |node, out| {
        out.map(2).bulk("slots").array(2);
        out.integer(node.first_slot).integer(node.last_slot);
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

fn list_nodes(cx: &mut Context, describe: fn(&SlotOwner, &mut Writer)) -> Result<(), Error> {
    let nodes = live_nodes(cx);
    cx.reply(|out| {
        out.array(nodes.len());
        nodes.iter().for_each(|node| describe(node, out));
        out
    });
    Ok(())
}

pub fn nodes(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let line = |node: &SlotOwner| {
        let SlotOwner { id, host, port, .. } = node;
        let is_myself = *id == cx.core.server.run_id;
        let flags = if is_myself { "myself,master" } else { "master" };
        let (first, last) = (node.first_slot, node.last_slot);
        format!("{id} {host}:{port}@0 {flags} - 0 0 1 connected {first}-{last}\n")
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
