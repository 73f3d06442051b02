//! Starts the workers' threads.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use crossbeam_channel::Sender;
use futures_lite::future::block_on;
use glommio::{GlommioError, LocalExecutor, LocalExecutorBuilder};

use super::core::Core;
use super::host;
use super::worker::{Assignment, Workers};
use crate::server::Server;

/// Threads that wait to be started.
#[derive(Default)]
pub struct WorkerThreads {
    inboxes: Vec<Sender<Assignment>>,
    /// Each also says whether to use the executor.
    starters: Vec<Sender<(Arc<Workers>, bool)>>,
    /// Why some thread has no executor. Then none uses one.
    pub executor_failure: Option<String>,
}

impl WorkerThreads {
    /// Returns once the thread has tried to make its executor.
    pub fn spawn(&mut self, name: String, cpu: Option<usize>) -> io::Result<()> {
        let (report, reported) = crossbeam_channel::bounded(1);
        let (starter, started) = crossbeam_channel::bounded::<(Arc<Workers>, bool)>(1);
        let (assign, inbox) = crossbeam_channel::bounded(1);
        let worker = move || {
            let pinned = cpu.map_or(Ok(()), host::pin_thread);
            let executor = make_executor();
            let failure = executor.as_ref().err().cloned();
            if report.send(pinned.map(|()| failure)).is_ok()
                && let Ok((workers, uses_executor)) = started.recv()
            {
                let serve = workers.serve(inbox, uses_executor);
                let Err(error) = match executor.ok().filter(|_| uses_executor) {
                    Some(executor) => executor.run(serve),
                    None => block_on(serve),
                };
                panic!("the event loop failed: {error}");
            }
        };
        thread::Builder::new().name(name).spawn(worker)?;
        let failure = reported.recv().expect("a thread reports or aborts")?;
        self.executor_failure = self.executor_failure.take().or(failure);
        self.starters.push(starter);
        self.inboxes.push(assign);
        Ok(())
    }

    pub fn start(self, server: Arc<Server>, cores: Vec<Core>) {
        let workers = Arc::new(Workers::new(server, self.inboxes, &cores));
        for starter in self.starters {
            let start = (Arc::clone(&workers), self.executor_failure.is_none());
            starter.send(start).expect("the thread is waiting");
        }
        workers.start(
            cores,
            thread::available_parallelism().map_or(1, usize::from),
        );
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
