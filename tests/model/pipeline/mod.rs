//! The source files under test, with stand-ins for the neighbours that they name.
#![allow(dead_code, reason = "the models call only part of the broker's code")]

pub mod batch;
#[path = "../../../src/pipeline/sequence/fence.rs"]
pub mod fence;
#[path = "../../../src/pipeline/sequence/sequencer.rs"]
pub mod sequencer;
