//! Starts the cores' threads.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use crossbeam_channel::Sender;
use glommio::{GlommioError, LocalExecutor, LocalExecutorBuilder};

use super::acceptor::{Acceptor, Entrance};
use super::cores::Cores;
use super::event_loop::EventLoop;
use super::host;
use super::poller::Poller;
use crate::engine::Engine;
use crate::pipeline::Port;
use crate::server::Server;

/// Cores that have their threads, and wait to be started.
#[derive(Default)]
pub struct Team {
    pub cores: Cores,
    pub entrances: Vec<Entrance>,
    pub starters: Vec<Sender<Start>>,
    /// Why some core has no executor. Then none uses one.
    pub executor_failure: Option<String>,
}

pub struct Start {
    pub acceptor: Option<Acceptor>,
    pub uses_executor: bool,
}

impl Team {
    /// Pins the threads to `cpus` in turn, unless there are none.
    pub fn spawn(
        server: &Arc<Server>,
        pollers: Vec<Poller>,
        ports: Vec<Port>,
        cpus: &[usize],
    ) -> io::Result<Self> {
        let (mut team, mut cpus) = (Self::default(), cpus.iter().copied().cycle());
        for (poller, port) in pollers.into_iter().zip(ports) {
            let (entrance, arrivals) = Entrance::new(Arc::clone(&poller.doorbell));
            team.entrances.push(entrance);
            let errands = team.cores.add(Arc::clone(&poller.doorbell));
            let server = Arc::clone(server);
            let event_loop = move |acceptor| {
                let engine = Engine::new(port, server);
                EventLoop::new(poller, engine, arrivals, errands, acceptor)
            };
            team.spawn_core(cpus.next(), event_loop)?;
        }
        Ok(team)
    }

    /// Returns once the core has tried to make its executor.
    fn spawn_core(
        &mut self,
        cpu: Option<usize>,
        event_loop: impl FnOnce(Option<Acceptor>) -> io::Result<EventLoop> + Send + 'static,
    ) -> io::Result<()> {
        let (report, reported) = crossbeam_channel::bounded(1);
        let (starter, started) = crossbeam_channel::bounded::<Start>(1);
        let core = move || {
            let pinned = cpu.map_or(Ok(()), host::pin_thread);
            let executor = make_executor();
            let failure = executor.as_ref().err().cloned();
            if report.send(pinned.map(|()| failure)).is_ok()
                && let Ok(start) = started.recv()
            {
                let executor = executor.ok().filter(|_| start.uses_executor);
                let Err(error) = event_loop(start.acceptor).and_then(|core| core.run(executor));
                panic!("the event loop failed: {error}");
            }
        };
        thread::Builder::new()
            .name(format!("core-{}", self.starters.len()))
            .spawn(core)?;
        let failure = reported.recv().expect("a core reports or aborts")?;
        self.executor_failure = self.executor_failure.take().or(failure);
        self.starters.push(starter);
        Ok(())
    }
}

fn make_executor() -> Result<LocalExecutor, String> {
    check_io_uring_enter().map_err(|error| error.to_string())?;
    LocalExecutorBuilder::default()
        .io_memory(0)
        // The executor can park with runnable tasks when this timer fires.
        .preempt_timer(Duration::from_secs(3600))
        .make()
        .map_err(|error| describe(&error))
}

/// glommio does not make this call before it runs, and then panics if it is blocked.
#[expect(unsafe_code)]
fn check_io_uring_enter() -> io::Result<()> {
    // SAFETY: the call fails on its descriptor, and is given no memory.
    unsafe { libc::syscall(libc::SYS_io_uring_enter, -1, 0, 0, 0, 0usize, 0usize) };
    match io::Error::last_os_error() {
        error if error.raw_os_error() == Some(libc::EBADF) => Ok(()),
        error => Err(error),
    }
}

fn describe(error: &GlommioError<()>) -> String {
    match error {
        // glommio flattens this error into text before we see it.
        GlommioError::IoError(cause) if cause.to_string().starts_with("MemLockLimit") => {
            "the locked-memory limit is under 512 KiB".into()
        }
        GlommioError::IoError(cause) => cause.to_string(),
        other => other.to_string(),
    }
}
