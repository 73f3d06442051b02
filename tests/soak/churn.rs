//! Connections that subscribe beside the load, and then end in every way that one can.

use std::thread;
use std::time::{Duration, Instant};

use socket2::SockRef;

use crate::account::Info;
use crate::common::array;
use crate::raw::Raw;

/// Small, so that a stalled subscriber soon fills it.
pub const BUDGET_BYTES: usize = 4 << 20;
const ROUND: Duration = Duration::from_secs(1);
const VISITORS_PER_ROUND: usize = 60;
const FLOOD_PAYLOAD_BYTES: usize = 60_000;
/// The budget, and far more than the kernel's buffers hold.
const MAX_FLOOD_MESSAGES: usize = (BUDGET_BYTES + (128 << 20)) / FLOOD_PAYLOAD_BYTES;

type Ending = fn(Visitor, &mut Raw);
const ENDINGS: [Ending; 5] = [leave, vanish, reset, break_off, get_killed];

struct Visitor {
    connection: Raw,
    id: String,
}

/// Returns the broker's resident bytes after each round.
pub fn run(port: u16, end: Instant) -> Vec<u64> {
    let (mut operator, mut resident_bytes) = (Raw::connect(port), Vec::new());
    while Instant::now() < end {
        let next_round = Instant::now() + ROUND;
        let listed = operator.ask("PUBSUB CHANNELS channels*");
        let loaded = Vec::from_iter(listed.lines().filter(|line| line.starts_with("channels")));
        let visitors = Vec::from_iter((0..VISITORS_PER_ROUND).map(|_| arrive(port, &loaded)));
        stall_until_evicted(port, &mut operator);
        for (visitor, ending) in visitors.into_iter().zip(ENDINGS.iter().cycle()) {
            ending(visitor, &mut operator);
        }
        thread::sleep(next_round.saturating_duration_since(Instant::now()));
        resident_bytes.push(Info::ask(&mut operator).number("used_memory_rss") as u64);
    }
    resident_bytes
}

/// Its own names are never used again, so whatever they leave behind adds up.
fn arrive(port: u16, loaded_channels: &[&str]) -> Visitor {
    let mut connection = Raw::connect(port);
    let id = connection.ask("CLIENT ID")[1..].trim().to_owned();
    if fastrand::bool() {
        connection.send("HELLO 3\r\n");
    }
    let shared = fastrand::choice(loaded_channels).unwrap_or(&"channels");
    let own = String::from_iter((0..20).map(|index| format!(" visitor.{id}.{index}")));
    connection.send(format!(
        "SUBSCRIBE {shared}{own}\r\nSSUBSCRIBE visitor.{id}\r\n\
         PSUBSCRIBE visitor.{id}.* *.{id}.[ab] patterns.*{}7.*\r\n",
        fastrand::u8(..10),
    ));
    Visitor { connection, id }
}

fn leave(Visitor { mut connection, .. }: Visitor, _: &mut Raw) {
    connection.send("UNSUBSCRIBE\r\nPUNSUBSCRIBE\r\nSUNSUBSCRIBE\r\nPING\r\nQUIT\r\n");
    assert!(connection.rest().ends_with(b"+PONG\r\n+OK\r\n"));
}

fn vanish(visitor: Visitor, _: &mut Raw) {
    drop(visitor);
}

fn reset(visitor: Visitor, _: &mut Raw) {
    let socket = SockRef::from(visitor.connection.stream());
    socket.set_linger(Some(Duration::ZERO)).unwrap();
}

fn break_off(Visitor { mut connection, .. }: Visitor, _: &mut Raw) {
    connection.send("*2\r\n$9\r\nSUBSCRIBE\r\n$100000\r\n");
    connection.send([b'x'; 30_000]);
}

fn get_killed(Visitor { mut connection, id }: Visitor, operator: &mut Raw) {
    assert_eq!(operator.ask(&format!("CLIENT KILL ID {id}")), ":1\r\n");
    connection.rest();
}

fn stall_until_evicted(port: u16, publisher: &mut Raw) {
    let mut stalled = Raw::connect(port);
    stalled.subscribe(&["flood"]);
    let frame = |verb: &str, number: usize| {
        let payload = format!("{number:010}").repeat(FLOOD_PAYLOAD_BYTES / 10);
        array(&[verb, "flood", &payload])
    };
    let is_evicted = (0..MAX_FLOOD_MESSAGES).any(|number| {
        publisher.send(frame("PUBLISH", number));
        publisher.value() == b":0\r\n"
    });
    assert!(is_evicted, "a stalled subscriber outlived the budget");
    let received = stalled.rest();
    let mut frames = received.chunks(frame("message", 0).len()).enumerate();
    let is_prefix = frames.all(|(number, bytes)| frame("message", number).starts_with(bytes));
    assert!(is_prefix, "a gap before an eviction");
}
