//! Starts the cores' threads.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use glommio::{LocalExecutorBuilder, Placement};

use super::StartError;
use super::acceptor::{Acceptor, Entrance};
use super::cores::Cores;
use super::event_loop::{EventLoop, Poller};
use crate::engine::Engine;
use crate::pipeline::Port;
use crate::server::Server;

/// Cores that have their executors, and wait to be started.
#[derive(Default)]
pub struct Team {
    pub cores: Cores,
    pub entrances: Vec<Entrance>,
    pub starters: Vec<Sender<Option<Acceptor>>>,
}

impl Team {
    pub fn spawn(
        server: &Arc<Server>,
        pollers: Vec<Poller>,
        ports: Vec<Port>,
        cpus: &[usize],
    ) -> Result<Self, StartError> {
        let mut team = Self::default();
        for ((poller, port), &cpu) in pollers.into_iter().zip(ports).zip(cpus.iter().cycle()) {
            let (entrance, arrivals) = Entrance::new(Arc::clone(&poller.doorbell));
            team.entrances.push(entrance);
            let errands = team.cores.add(Arc::clone(&poller.doorbell));
            let server = Arc::clone(server);
            let event_loop = move |acceptor| {
                let engine = Engine::new(port, server);
                EventLoop::new(poller, engine, arrivals, errands, acceptor)
            };
            team.starters
                .push(spawn_core(team.starters.len(), cpu, event_loop)?);
        }
        Ok(team)
    }
}

/// Returns once the core has its executor, so that a failure shows before anything listens.
/// The core starts when it is told whether it is the one that accepts.
fn spawn_core(
    number: usize,
    cpu: usize,
    event_loop: impl FnOnce(Option<Acceptor>) -> std::io::Result<EventLoop> + Send + 'static,
) -> Result<Sender<Option<Acceptor>>, StartError> {
    let (report, reported) = crossbeam_channel::bounded(1);
    let (starter, started) = crossbeam_channel::bounded(1);
    let core = move || {
        let executor = LocalExecutorBuilder::new(Placement::Fixed(cpu))
            .io_memory(0)
            // The executor can park with runnable tasks when this timer fires.
            .preempt_timer(Duration::from_secs(3600))
            .make();
        let failure = executor.as_ref().err().map(StartError::from_executor);
        if report.send(failure).is_ok()
            && let Ok(executor) = executor
            && let Ok(acceptor) = started.recv()
        {
            let Err(error) = executor.run(async { event_loop(acceptor)?.run().await });
            panic!("the event loop failed: {error}");
        }
    };
    thread::Builder::new()
        .name(format!("core-{number}"))
        .spawn(core)?;
    let failure = reported.recv().expect("a core reports or aborts");
    failure.map_or(Ok(starter), Err)
}
