//! Times a lone publish, to show what a batch pays for the cores that it does not touch.

use std::time::{Duration, Instant};

use corecast::pipeline::Stamp;
use corecast::routing::NameHasher;

use crate::broker::{self, Clock};
use crate::common::array;
use crate::load::PAYLOAD;

const PUBLISHES: u32 = 50_000;

/// Publisher, channel and subscriber are all on core 0, and no other engine takes a turn.
pub fn time_per_publish(cores: usize) -> Duration {
    let hasher = NameHasher::default();
    let mut names = (0..).map(|number| format!("channel.{number:07}").into_bytes());
    let channel = names.find(|name| hasher.hash(name).owner(cores).index() == 0);
    let channel = channel.expect("the names never end");
    let mut drivers = broker::empty(cores, &hasher, Clock::Real(Instant::now()));
    drivers[0].add_subscriber(&array(&[&b"SUBSCRIBE"[..], &channel]));
    broker::run_until_done(&mut drivers);

    let (driver, others) = drivers.split_first_mut().expect("there is a core");
    // They have no connections, so the fence need never wait for them.
    for other in others {
        other.engine.end_poll(Stamp::MAX);
    }
    let request = array(&[&b"PUBLISH"[..], &channel, &PAYLOAD]);
    let message_bytes = request.len();
    let publisher = driver.connect([request].into());
    driver.take_pushed_bytes();
    let start = Instant::now();
    for _ in 0..PUBLISHES {
        driver.send(publisher, 0);
        while !driver.is_done() {
            driver.turn();
        }
    }
    let time = start.elapsed() / PUBLISHES;
    let expected_bytes = PUBLISHES as usize * message_bytes;
    assert_eq!(driver.take_pushed_bytes(), expected_bytes);
    time
}
