//! Moves the bytes of a worker's subscribers, and tells the window how far each has come.

use mio::Registry;
use mio::event::Event;

use super::connection::{Connection, Disconnect};
use super::plan::Plan;
use super::recorder::Recorder;
use super::shared::Shared;
use super::subscriber::Subscriber;
use super::template::FrameTemplate;

pub struct Receiver {
    pub id: usize,
    pub subscriber: Subscriber,
    /// The connection, or `None` after a disconnect.
    pub connection: Option<Connection>,
}

pub struct Receivers<'a> {
    pub all: Vec<Receiver>,
    pub delivered: u64,
    pub latency: Recorder,
    template: &'a FrameTemplate,
}

impl<'a> Receivers<'a> {
    pub fn new(all: Vec<Receiver>, plan: &'a Plan) -> Self {
        Self {
            all,
            delivered: 0,
            latency: Recorder::new(plan.warmup_end_ns),
            template: &plan.template,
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
                subscriber.handle_input(input, now_ns, self.template, &mut self.latency)
            })
            .and_then(|()| answer_ping(subscriber, connection, self.template));
        self.delivered += subscriber.checker.received() - received_before;
        let passed = subscriber.checker.passed();
        shared.window.advance(receiver.id, passed);
        if let Err(disconnect) = outcome {
            receiver.connection = None;
            shared.count_closed_subscriber();
            shared.halt(format!("subscriber {}: {disconnect}", receiver.id));
        }
    }
}

/// A subscriber sends nothing else, so its socket has room for a pong.
fn answer_ping(
    subscriber: &mut Subscriber,
    connection: &mut Connection,
    template: &FrameTemplate,
) -> Result<(), Disconnect> {
    if std::mem::take(&mut subscriber.pinged) {
        connection.send(template.protocol.pong())?;
    }
    Ok(())
}
