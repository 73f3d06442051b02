//! Turns another node's row of frames and records into batches.

use std::mem;

use super::context::LinkContext;
use super::view;
use crate::catalog::Clearance;
use crate::cluster::protocol::record::{self, Record};
use crate::cluster::protocol::{Marks, Unreadable};
use crate::cluster::{ClusterEndpoint, NodeId, NotAMessage};
use crate::pipeline::BatchBuilder;

/// Acts on all the whole frames and records, and returns the rest. Keeps `marks` up to date.
pub async fn take(
    link: &LinkContext,
    origin: NodeId,
    mut row: Vec<u8>,
    marks: &mut Marks,
) -> Result<Vec<u8>, Unreadable> {
    let mut start = 0;
    while start < row.len() {
        let take = |to: &mut ClusterEndpoint| {
            mem::swap(&mut to.shares, &mut marks.shares);
            let taken = take_batch(
                link,
                origin,
                to,
                &mut row[start..],
                &mut marks.bridged_bytes,
            );
            mem::swap(&mut to.shares, &mut marks.shares);
            taken
        };
        let taken = link.submit(Clearance::Publishes, take).await;
        match taken.map_err(|NotAMessage| Unreadable::Malformed)? {
            0 => break,
            length => start += length,
        }
    }
    if start > 0 {
        row = row[start..].to_vec();
    }
    Ok(row)
}

/// Returns how many bytes it has taken.
fn take_batch(
    link: &LinkContext,
    origin: NodeId,
    endpoint: &mut ClusterEndpoint,
    row: &mut [u8],
    bridged_bytes: &mut usize,
) -> Result<usize, NotAMessage> {
    if *bridged_bytes > 0 {
        let end = row.len().min(*bridged_bytes);
        let length = endpoint.publish(&mut row[..end], link.now())?;
        if length == 0 && end == *bridged_bytes {
            return Err(NotAMessage);
        }
        *bridged_bytes -= length;
        return Ok(length);
    }
    let (mut mark_bytes, mut shares) = (0, None);
    let take_record = |rest: &[u8], batch: &mut BatchBuilder| {
        Ok(match record::parse(rest).map_err(|_| NotAMessage)? {
            None => 0,
            // The frames that it marks need a batch of their own.
            Some((Record::Bridged(bytes), length)) => {
                (*bridged_bytes, mark_bytes) = (bytes, length);
                0
            }
            // These count from the next frame, so that begins a batch too.
            Some((Record::Shares(node, pattern, ranges), length)) if node == link.server.run_id => {
                (shares, mark_bytes) = (Some((pattern.to_vec(), ranges)), length);
                0
            }
            Some((record, length)) => {
                view::take_record(link, origin, record, batch);
                length
            }
        })
    };
    let length = endpoint.take_row(row, link.now(), take_record)?;
    if let Some((pattern, ranges)) = shares {
        endpoint.shares.add(&pattern, &ranges)?;
    }
    Ok(length + mark_bytes)
}
