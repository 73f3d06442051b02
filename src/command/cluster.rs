//! CLUSTER, as one node that owns every slot, so that cluster clients can connect.

use super::{Arguments, Context, Error};
use crate::client::Address;

const SLOTS: u64 = 16_384;
static CRC16: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_XMODEM);

/// This node, as the calling client can reach it.
struct Node {
    id: String,
    ip: String,
    port: u64,
}

fn node(cx: &Context) -> Node {
    let config = cx.core.server.config();
    let ip =
        config
            .cluster_announce_ip
            .clone()
            .unwrap_or_else(|| match &cx.session.identity.local {
                Address::Tcp(address) => address.ip().to_string(),
                // Clients take an empty address for the one that they already use.
                Address::Unix(_) => String::new(),
            });
    let port = match config.cluster_announce_port {
        0 => config.port.into(),
        announced => announced.into(),
    };
    let id = cx.core.server.run_id.clone();
    Node { id, ip, port }
}

pub fn info(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let figures = [
        ("slots_assigned", SLOTS),
        ("slots_ok", SLOTS),
        ("slots_pfail", 0),
        ("slots_fail", 0),
        ("known_nodes", 1),
        ("size", 1),
        ("current_epoch", 1),
        ("my_epoch", 1),
    ];
    let lines = figures.map(|(name, value)| format!("cluster_{name}:{value}\r\n"));
    cx.reply(|out| out.verbatim(&format!("cluster_state:ok\r\n{}", lines.concat())));
    Ok(())
}

pub fn slots(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let Node { id, ip, port } = node(cx);
    cx.reply(|out| {
        out.array(1).array(3).integer(0).integer(SLOTS - 1);
        out.array(4).bulk(ip).integer(port).bulk(id).map(0)
    });
    Ok(())
}

pub fn shards(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let Node { id, ip, port } = node(cx);
    cx.reply(|out| {
        out.array(1).map(2);
        out.bulk("slots").array(2).integer(0).integer(SLOTS - 1);
        out.bulk("nodes").array(1).map(7);
        out.bulk("id").bulk(id);
        out.bulk("port").integer(port);
        out.bulk("ip").bulk(&ip);
        out.bulk("endpoint").bulk(&ip);
        out.bulk("role").bulk("master");
        out.bulk("replication-offset").integer(0);
        out.bulk("health").bulk("online")
    });
    Ok(())
}

pub fn nodes(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let (Node { id, ip, port }, last_slot) = (node(cx), SLOTS - 1);
    let line = format!("{id} {ip}:{port}@0 myself,master - 0 0 1 connected 0-{last_slot}\n");
    cx.reply(|out| out.verbatim(&line));
    Ok(())
}

pub fn myid(cx: &mut Context, _: Arguments) -> Result<(), Error> {
    let id = node(cx).id;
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
