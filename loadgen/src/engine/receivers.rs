//! A worker's subscribers: moves their bytes and tells the window how far each has come.

use mio::Registry;
use mio::event::Event;

use super::connection::{Connection, Hangup};
use super::plan::Plan;
use super::recorder::Recorder;
use super::shape::Shape;
use super::shared::Shared;
use super::subscriber::Subscriber;

pub struct Receiver {
    pub id: usize,
    pub subscriber: Subscriber,
    /// `None` after a disconnect.
    pub connection: Option<Connection>,
}

pub struct Receivers<'a> {
    pub all: Vec<Receiver>,
    pub delivered: u64,
    pub latency: Recorder,
    shape: &'a Shape,
}

impl<'a> Receivers<'a> {
    pub fn new(all: Vec<Receiver>, plan: &'a Plan) -> Self {
        Self {
            all,
            delivered: 0,
            latency: Recorder::new(plan.warmup_end_ns),
            shape: &plan.shape,
        }
    }

    pub fn handle_event(
        &mut self,
        index: usize,
        event: &Event,
        registry: &Registry,
        buffer: &mut [u8],
        shared: &Shared,
    ) {
        let receiver = &mut self.all[index];
        let subscriber = &mut receiver.subscriber;
        let Some(connection) = &mut receiver.connection else {
            return;
        };
        let received_before = subscriber.checker.received();
        let outcome = connection
            .receive(event, registry, buffer, |input| {
                let now_ns = shared.clock.now_ns();
                subscriber.handle_input(input, now_ns, self.shape, &mut self.latency)
            })
            .and_then(|()| answer_ping(subscriber, connection, self.shape));
        self.delivered += subscriber.checker.received() - received_before;
        let passed = subscriber.checker.passed();
        shared.window.advance(receiver.id, passed);
        if let Err(hangup) = outcome {
            receiver.connection = None;
            shared.count_closed_subscriber();
            shared.halt(format!("subscriber {}: {hangup}", receiver.id));
        }
    }
}

/// A subscriber sends nothing else, so its socket has room for a pong.
fn answer_ping(
    subscriber: &mut Subscriber,
    connection: &mut Connection,
    shape: &Shape,
) -> Result<(), Hangup> {
    if std::mem::take(&mut subscriber.pinged) {
        connection.send(shape.protocol.pong())?;
    }
    Ok(())
}
