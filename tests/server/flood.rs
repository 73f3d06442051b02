//! Background load: numbered messages, dealt out over some channels in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::broker::{Broker, eventually};
use crate::common::array;

pub const BURST: usize = 50;
/// Bounds the backlog of a test that hangs.
const MAX_MESSAGES: usize = 2_000_000;

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    answered: AtomicUsize,
}

pub struct Flood {
    channels: &'static [&'static str],
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

impl Flood {
    pub fn start(broker: &Broker, channels: &'static [&'static str]) -> Self {
        let shared = Arc::new(Shared::default());
        let (mut publisher, state) = (broker.connect(), Arc::clone(&shared));
        let thread = thread::spawn(move || {
            for first in (0..MAX_MESSAGES).step_by(BURST) {
                let burst = (first..first + BURST).map(|n| frame("PUBLISH", channels, n));
                publisher.send(burst.collect::<Vec<_>>().concat());
                (0..BURST).for_each(|_| assert_eq!(publisher.value()[0], b':'));
                state.answered.store(first + BURST, SeqCst);
                if state.stop.load(SeqCst) {
                    return;
                }
                // Lets a subscriber in a debug build keep up.
                thread::sleep(Duration::from_micros(200));
            }
        });
        let flood = Self {
            channels,
            shared,
            thread,
        };
        flood.wait_for(1);
        flood
    }

    pub fn answered(&self) -> usize {
        self.shared.answered.load(SeqCst)
    }

    /// Returns once this many messages, all begun after the call, have been answered.
    pub fn wait_for(&self, messages: usize) {
        let goal = self.answered() + BURST + messages;
        eventually(|| self.answered() >= goal);
    }

    /// The message with this number, as a RESP2 subscriber gets it.
    pub fn message(&self, number: usize) -> Vec<u8> {
        frame("message", self.channels, number)
    }

    /// Fails if the publisher did.
    pub fn stop(self) {
        self.shared.stop.store(true, SeqCst);
        self.thread.join().expect("every publish is answered");
    }
}

fn frame(verb: &str, channels: &[&str], number: usize) -> Vec<u8> {
    array(&[verb, channels[number % channels.len()], &number.to_string()])
}
