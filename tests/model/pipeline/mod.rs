//! The source files under test, with stand-ins for the neighbours that they name.
#![allow(dead_code, reason = "the models call only part of the broker's code")]

pub mod batch;
#[path = "../../../src/pipeline/core_set.rs"]
pub mod core_set;
#[path = "../../../src/pipeline/credit.rs"]
pub mod credit;
#[path = "../../../src/pipeline/doorbell.rs"]
mod doorbell;
#[path = "../../../src/pipeline/fence.rs"]
pub mod fence;
mod ring;
#[path = "../../../src/pipeline/sequencer.rs"]
pub mod sequencer;
mod sync;

use std::sync::Arc;

pub use core_set::MAX_CORES;
pub use corecast::pipeline::Limits;
pub use doorbell::Doorbell;

pub type Block = Vec<u8>;

pub struct Holds;

impl Holds {
    fn new(_: Arc<Doorbell>) -> Self {
        Self
    }
}

pub struct Budget;

impl Budget {
    fn for_each_core(doorbells: &[Arc<Doorbell>]) -> impl Iterator<Item = Self> {
        doorbells.iter().map(|_| Self)
    }
}
