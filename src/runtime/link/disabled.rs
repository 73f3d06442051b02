//! Stands in for the link in a build without the `nats` feature, and refuses to be made.

use std::sync::Arc;

use crate::cluster::ClusterEndpoint;
use crate::runtime::StartError;
use crate::server::Server;
use crate::sync::Doorbell;

pub struct LinkThread {
    pub doorbell: Arc<Doorbell>,
}

impl LinkThread {
    pub fn new() -> Result<Self, StartError> {
        let cause = "this build has no `nats` feature; unset nats-url, or use a default build";
        Err(StartError::Nats(cause.into()))
    }

    pub fn start(&mut self, _: &Arc<Server>, _: ClusterEndpoint) -> Result<(), StartError> {
        Ok(())
    }

    pub fn await_view(&self) {}

    pub fn leave(&self) {}

    pub fn is_flushed(&self) -> bool {
        true
    }
}
