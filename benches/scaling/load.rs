//! What the clients send. A load is the same at every number of cores.

use std::sync::Arc;

use crate::common::array;

pub const PUBLISHERS: usize = 256;
pub const PAYLOAD: [u8; 64] = [b'x'; 64];
/// The publishers cycle through this many pipelines, each from a different start.
const DISTINCT_PIPELINES: usize = 128;

pub struct Load {
    pub name: &'static str,
    /// Each subscriber's requests.
    pub subscriptions: Vec<Vec<u8>>,
    pub pipelines: Arc<[Vec<u8>]>,
    /// A publisher sends its next pipeline once it has this much of an answer to the last.
    pub reply_bytes: usize,
    pub pipelines_per_publisher: usize,
    /// All messages have one length, so that bytes count deliveries.
    message_bytes: usize,
    deliveries_per_pipeline: usize,
}

struct Shape {
    is_by_pattern: bool,
    channels: usize,
    subscribers: usize,
    subscribers_per_channel: usize,
    pipeline: usize,
    pipelines_per_publisher: usize,
}

impl Load {
    pub fn all() -> [Self; 4] {
        let channels = Shape {
            is_by_pattern: false,
            channels: 10_000,
            subscribers: 256,
            subscribers_per_channel: 1,
            pipeline: 256,
            pipelines_per_publisher: 32,
        };
        let shallow = Shape {
            pipeline: 64,
            pipelines_per_publisher: 128,
            ..channels
        };
        let patterns = Shape {
            is_by_pattern: true,
            pipelines_per_publisher: 16,
            ..channels
        };
        let fan_out = Shape {
            is_by_pattern: false,
            channels: 1,
            subscribers: 1024,
            subscribers_per_channel: 1024,
            pipeline: 16,
            pipelines_per_publisher: 12,
        };
        [
            Self::new("channels", channels),
            Self::new("channels-64", shallow),
            Self::new("patterns", patterns),
            Self::new("fan-out", fan_out),
        ]
    }

    pub fn deliveries(&self) -> usize {
        PUBLISHERS * self.pipelines_per_publisher * self.deliveries_per_pipeline
    }

    /// Takes the bytes that each core has sent to its subscribers.
    pub fn check_deliveries(&self, pushed_bytes: impl Iterator<Item = usize>) {
        let expected_bytes = self.deliveries() * self.message_bytes;
        assert_eq!(pushed_bytes.sum::<usize>(), expected_bytes);
    }

    fn new(name: &'static str, shape: Shape) -> Self {
        let channel = |number: usize| format!("device.{number:07}.state").into_bytes();
        let pattern = |number: usize| format!("device.{number:07}.*").into_bytes();
        let mut subscriptions = vec![Vec::new(); shape.subscribers];
        for index in 0..shape.channels * shape.subscribers_per_channel {
            let number = index / shape.subscribers_per_channel;
            subscriptions[index % shape.subscribers].extend(match shape.is_by_pattern {
                true => array(&[&b"PSUBSCRIBE"[..], &pattern(number)]),
                false => array(&[&b"SUBSCRIBE"[..], &channel(number)]),
            });
        }
        let message = match shape.is_by_pattern {
            true => array(&[&b"pmessage"[..], &pattern(0), &channel(0), &PAYLOAD]),
            false => array(&[&b"message"[..], &channel(0), &PAYLOAD]),
        };
        let mut random = fastrand::Rng::with_seed(1);
        let mut publish = || {
            let channel = channel(random.usize(..shape.channels));
            array(&[&b"PUBLISH"[..], &channel, &PAYLOAD])
        };
        let pipeline = |_| (0..shape.pipeline).flat_map(|_| publish()).collect();
        Self {
            name,
            subscriptions,
            pipelines: (0..DISTINCT_PIPELINES).map(pipeline).collect(),
            reply_bytes: shape.pipeline * format!(":{}\r\n", shape.subscribers_per_channel).len(),
            pipelines_per_publisher: shape.pipelines_per_publisher,
            message_bytes: message.len(),
            deliveries_per_pipeline: shape.pipeline * shape.subscribers_per_channel,
        }
    }
}
