//! Stands in for the interpreter in a build without the feature `scripts`.

use std::time::Duration;

use super::{Cache, Digest, Failure, Origin, Outcome};
use crate::resp::Protocol;

#[derive(Default)]
pub struct Interpreter {}

pub enum Coroutine {}

fn unsupported() -> Failure {
    Failure::new("this build of corecast runs no scripts: it lacks the Cargo feature 'scripts'")
}

impl Interpreter {
    pub fn load(&mut self, _: &Cache, _: &[u8], _: Origin) -> Result<Digest, Failure> {
        Err(unsupported())
    }

    pub fn start<'a>(
        &mut self,
        _: &Cache,
        _: Digest,
        _: impl Iterator<Item = &'a [u8]>,
        _: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Coroutine, Failure> {
        Err(unsupported())
    }

    pub fn resume(
        &mut self,
        coroutine: &mut Coroutine,
        _: &[u8],
        _: Protocol,
    ) -> Result<Outcome, Failure> {
        match *coroutine {}
    }

    pub fn take_time(&mut self) -> Duration {
        Duration::ZERO
    }
}
