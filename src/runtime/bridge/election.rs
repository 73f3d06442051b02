//! Makes one node of a cluster the carrier. With two, every message would go round for ever.
//!
//! The server decides, so nodes that have lost each other still agree: the carrier is the only
//! subscriber to the cluster's *lock channel*, and stays so for as long as its connection lasts.

use super::connection::{Connection, refusal};
use crate::bridge::{Failure, RESERVED_PREFIX};

pub struct Election {
    lock_channel: String,
    /// A message here says that the operator has removed the bridge from its carrier.
    removal_channel: String,
}

pub enum Outcome {
    Won,
    Lost,
    Removed,
}

impl Election {
    pub fn new(cluster_name: &str) -> Self {
        Self {
            lock_channel: format!("{RESERVED_PREFIX}{cluster_name}:lock"),
            removal_channel: format!("{RESERVED_PREFIX}{cluster_name}:removal"),
        }
    }

    pub async fn try_to_win(&self, connection: &mut Connection) -> Result<Outcome, Failure> {
        let lock = &*self.lock_channel;
        let subscribe = ["SUBSCRIBE", &self.removal_channel, lock];
        connection
            .send(&[&subscribe, &["PUBSUB", "NUMSUB", lock]])
            .await?;
        loop {
            let frame = connection.next_frame().await?;
            match frame[0] {
                b'>' if frame.starts_with(b">3\r\n$7\r\nmessage\r\n") => {
                    return Ok(Outcome::Removed);
                }
                b'>' => {}
                b'*' if frame.ends_with(b"\r\n:1\r\n") => return Ok(Outcome::Won),
                b'*' => {
                    connection.send(&[&["UNSUBSCRIBE", lock]]).await?;
                    return Ok(Outcome::Lost);
                }
                _ => return Err(refusal(&frame)),
            }
        }
    }

    /// Call before the carrier's connection ends, so that no standby takes over.
    pub async fn announce_removal(&self, connection: &mut Connection) -> Result<(), Failure> {
        connection
            .send(&[&["PUBLISH", &self.removal_channel, ""]])
            .await?;
        while connection.next_frame().await?.starts_with(b">") {}
        Ok(())
    }
}
