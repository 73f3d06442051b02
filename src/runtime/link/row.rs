//! Turns another node's row of frames and records into batches.

use super::context::LinkContext;
use super::view;
use crate::catalog::Clearance;
use crate::cluster::protocol::Unreadable;
use crate::cluster::protocol::record::{self, Record};
use crate::cluster::{ClusterEndpoint, NodeId, NotAMessage};
use crate::pipeline::BatchBuilder;

/// Acts on all the whole frames and records, and returns the rest. The first `bridged_bytes` are
/// frames from Redis, and that number is kept up to date.
pub async fn take(
    link: &LinkContext,
    origin: NodeId,
    mut row: Vec<u8>,
    bridged_bytes: &mut usize,
) -> Result<Vec<u8>, Unreadable> {
    let mut start = 0;
    while start < row.len() {
        let take = |to: &mut _| take_batch(link, origin, to, &mut row[start..], bridged_bytes);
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
    let mut mark_bytes = 0;
    let take_record = |rest: &[u8], batch: &mut BatchBuilder| {
        Ok(match record::parse(rest).map_err(|_| NotAMessage)? {
            None => 0,
            // The frames that it marks need a batch of their own.
            Some((Record::Bridged(bytes), length)) => {
                (*bridged_bytes, mark_bytes) = (bytes, length);
                0
            }
            Some((record, length)) => {
                view::take_record(link, origin, record, batch);
                length
            }
        })
    };
    Ok(endpoint.take_row(row, link.now(), take_record)? + mark_bytes)
}
