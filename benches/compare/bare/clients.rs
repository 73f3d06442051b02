//! Does the least that a load must: keeps the pipelines and the window full, and reads all input.

use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, ensure};
use corecast_loadgen::Traffic;
use mio::{Events, Interest, Poll};

use super::sockets::{EVENTS_PER_POLL, READ_BYTES, drain, readable, watch};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Clients {
    publishers: Vec<Publisher>,
    subscribers: Vec<TcpStream>,
    traffic: Traffic,
    pipeline: usize,
    published_messages: usize,
    delivered_bytes: usize,
    poll: Poll,
    events: Events,
    /// One buffer serves both reads and writes, since the bytes' values do not matter.
    buffer: Vec<u8>,
}

struct Publisher {
    socket: TcpStream,
    unwritten_bytes: usize,
    /// The size of the answers that are still to come.
    awaited_bytes: usize,
}

impl Clients {
    pub fn new(
        publishers: Vec<TcpStream>,
        subscribers: Vec<TcpStream>,
        traffic: Traffic,
        pipeline: usize,
    ) -> io::Result<Self> {
        let publisher = |socket| Publisher {
            socket,
            unwritten_bytes: 0,
            awaited_bytes: 0,
        };
        Ok(Self {
            poll: watch(
                publishers.iter().chain(&subscribers),
                Interest::READABLE | Interest::WRITABLE,
            )?,
            publishers: publishers.into_iter().map(publisher).collect(),
            subscribers,
            traffic,
            pipeline,
            published_messages: 0,
            delivered_bytes: 0,
            events: Events::with_capacity(EVENTS_PER_POLL),
            buffer: vec![b'x'; READ_BYTES.max(pipeline * traffic.publish_bytes)],
        })
    }

    /// Fills the pipelines, waits for events, and returns the number of deliveries that arrived.
    pub fn poll_once(&mut self) -> Result<f64> {
        (0..self.publishers.len()).try_for_each(|publisher| self.publish(publisher))?;
        self.receive(Self::publish)
    }

    /// Publishes one window, and returns the number of its deliveries once all have arrived.
    pub fn round_trip(&mut self) -> Result<f64> {
        let mut deliveries = 0.0;
        self.publish(0)?;
        while self.undelivered_messages() > 0 {
            deliveries += self.receive(|_, _| Ok(()))?;
        }
        Ok(deliveries)
    }

    /// Waits for the last round trip's answer, which is no part of the next one's latency.
    pub fn await_answers(&mut self) -> Result<()> {
        while self.publishers[0].awaited_bytes > 0 {
            self.receive(|_, _| Ok(()))?;
        }
        Ok(())
    }

    fn receive(&mut self, on_answer: impl Fn(&mut Self, usize) -> io::Result<()>) -> Result<f64> {
        self.poll.poll(&mut self.events, Some(TIMEOUT))?;
        ensure!(!self.events.is_empty(), "the sender has stalled");
        let before_bytes = self.delivered_bytes;
        let mut ready = readable(&self.events);
        // Publishers go first, so that the sender has work while deliveries are read.
        ready.sort_unstable();
        for position in ready {
            let buffer = &mut self.buffer[..READ_BYTES];
            if let Some(publisher) = self.publishers.get_mut(position) {
                publisher.awaited_bytes -= drain(&publisher.socket, buffer)?;
                on_answer(self, position)?;
            } else {
                self.delivered_bytes +=
                    drain(&self.subscribers[position - self.publishers.len()], buffer)?;
            }
        }
        Ok((self.delivered_bytes - before_bytes) as f64 / self.traffic.delivery_bytes as f64)
    }

    fn publish(&mut self, position: usize) -> io::Result<()> {
        let window_room = self.traffic.window_messages - self.undelivered_messages();
        let publisher = &mut self.publishers[position];
        let unanswered = publisher.awaited_bytes.div_ceil(self.traffic.answer_bytes);
        let messages = window_room.min(self.pipeline - unanswered);
        self.published_messages += messages;
        publisher.awaited_bytes += messages * self.traffic.answer_bytes;
        publisher.unwritten_bytes += messages * self.traffic.publish_bytes;
        if publisher.unwritten_bytes > 0 {
            match publisher
                .socket
                .write(&self.buffer[..publisher.unwritten_bytes])
            {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => publisher.unwritten_bytes -= written?,
            }
        }
        Ok(())
    }

    fn undelivered_messages(&self) -> usize {
        let bytes_per_message = self.traffic.delivery_bytes * self.traffic.fanout;
        self.published_messages - self.delivered_bytes / bytes_per_message
    }
}
