//! Does the least that a server must: reads publishes, writes answers, and writes deliveries.

use std::io::{self, Write};
use std::net::TcpStream;
use std::time::Duration;

use corecast_loadgen::Traffic;
use mio::{Events, Interest, Poll};

use super::sockets::{EVENTS_PER_POLL, READ_BYTES, drain, readable, watch};

pub struct Sender {
    /// Each publisher's socket, and how many bytes of its next publish have arrived.
    publishers: Vec<(TcpStream, usize)>,
    subscribers: Vec<TcpStream>,
    traffic: Traffic,
    /// How many messages the sender gathers before it delivers them.
    batch_messages: usize,
    received_messages: usize,
    delivered_messages: usize,
    poll: Poll,
    events: Events,
    /// One buffer serves both reads and writes, since the bytes' values do not matter.
    buffer: Vec<u8>,
}

impl Sender {
    pub fn new(
        publishers: Vec<TcpStream>,
        subscribers: Vec<TcpStream>,
        traffic: Traffic,
        write_bytes: usize,
    ) -> io::Result<Self> {
        let filling = write_bytes * subscribers.len() / (traffic.delivery_bytes * traffic.fanout);
        Ok(Self {
            poll: watch(&publishers, Interest::READABLE)?,
            publishers: publishers.into_iter().map(|socket| (socket, 0)).collect(),
            subscribers,
            traffic,
            // Holding back more would leave the publishers waiting for the window.
            batch_messages: filling.min(traffic.window_messages / 2).max(1),
            received_messages: 0,
            delivered_messages: 0,
            events: Events::with_capacity(EVENTS_PER_POLL),
            buffer: vec![b'x'; READ_BYTES.max(2 * write_bytes)],
        })
    }

    /// Serves the publishers that are ready. The poll never sleeps, since waking up costs time.
    pub fn poll_once(&mut self) -> io::Result<()> {
        self.poll.poll(&mut self.events, Some(Duration::ZERO))?;
        for publisher in readable(&self.events) {
            let (socket, partial_bytes) = &mut self.publishers[publisher];
            let bytes = *partial_bytes + drain(socket, &mut self.buffer[..READ_BYTES])?;
            let messages = bytes / self.traffic.publish_bytes;
            *partial_bytes = bytes % self.traffic.publish_bytes;
            self.received_messages += messages;
            // A lone message is timed to its delivery. Otherwise an early answer brings more work.
            if self.traffic.window_messages == 1 {
                self.deliver()?;
            }
            self.write(
                &self.publishers[publisher].0,
                messages * self.traffic.answer_bytes,
            )?;
        }
        self.deliver()
    }

    /// Once a batch is full, gives every subscriber an equal part of its deliveries.
    fn deliver(&mut self) -> io::Result<()> {
        if self.received_messages - self.delivered_messages < self.batch_messages {
            return Ok(());
        }
        let Traffic {
            delivery_bytes,
            fanout,
            ..
        } = self.traffic;
        let part = |messages| messages * fanout * delivery_bytes / self.subscribers.len();
        let bytes = part(self.received_messages) - part(self.delivered_messages);
        self.delivered_messages = self.received_messages;
        self.subscribers
            .iter()
            .try_for_each(|socket| self.write(socket, bytes))
    }

    fn write(&self, mut socket: &TcpStream, bytes: usize) -> io::Result<()> {
        let mut starts = (0..bytes).step_by(self.buffer.len());
        starts.try_for_each(|start| {
            socket.write_all(&self.buffer[..self.buffer.len().min(bytes - start)])
        })
    }
}
