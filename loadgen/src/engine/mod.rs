//! Runs a load: connects, starts the workers, supervises them, and adds up what they saw.
//!
//! ```text
//!  calling thread             each worker thread
//!  --------------             ------------------------------------------------------
//!  supervisor                 schedule -> senders -> publisher -> connection --.
//!      |                                     ^                               server
//!      '------- shared: clock, counts,    window                               |
//!               halt, finish                 ^                                 |
//!                             recorder <- receivers <- subscriber <- connection
//!                                                     (template, checker)
//! ```

mod channels;
mod checker;
mod clock;
mod connection;
mod member;
mod plan;
mod publisher;
mod receivers;
mod recorder;
mod schedule;
mod senders;
mod shared;
mod socket;
mod subscriber;
mod summary;
mod supervisor;
mod template;
mod tls;
mod traffic;
mod transport;
mod window;
mod worker;

use std::panic::resume_unwind;
use std::{io, thread};

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use self::checker::Checker;
use self::connection::Dialer;
use self::plan::Plan;
use self::publisher::Publisher;
use self::receivers::Receiver;
use self::senders::Sender;
use self::shared::Shared;
use self::subscriber::Subscriber;
pub use self::supervisor::Progress;
pub use self::traffic::Traffic;
use self::worker::Worker;
use crate::cpu::CpuMeter;
use crate::options::{Target, Workload};
use crate::protocol::Protocol;
use crate::report::Report;

/// Puts the load on the server, calling `on_progress` about ten times a second.
///
/// An error means that the run could not take place. What the server does wrong once it has begun
/// is in the report. The threads inherit the caller's CPU affinity.
pub fn run(
    target: &Target,
    workload: &Workload,
    on_progress: impl FnMut(Progress),
) -> Result<Report> {
    ensure!(
        !(target.tls.tls && target.protocol == Protocol::Nats),
        "--tls is for RESP servers only"
    );
    let plan = Plan::new(target.protocol, workload)?;
    // A wrong pid should fail now, not after the run.
    CpuMeter::of_processes(&target.server_pids)?;
    allow_open_files(&plan)?;
    let mut workers = connect(target, &plan)?;
    let wakers = workers.iter().map(Worker::waker);
    let shared = &Shared::new(&plan, wakers.collect::<io::Result<_>>()?);

    let (measurements, server_cores) = thread::scope(|scope| {
        let threads = Vec::from_iter(workers.iter_mut().map(|worker| {
            scope.spawn(move || {
                let outcome = worker.run(shared);
                outcome.inspect_err(|error| shared.halt(error.to_string()))
            })
        }));
        let server_cores = supervisor::supervise(&plan, shared, &target.server_pids, on_progress);
        shared.finish();
        let outcomes = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        (outcomes.collect::<Result<Vec<_>>>(), server_cores)
    });
    Ok(summary::report(
        target,
        &plan,
        shared,
        &workers,
        &measurements?,
        server_cores,
    ))
}

fn allow_open_files(plan: &Plan) -> Result<()> {
    // A poll, a timer and a waker for each worker, and a few for the process.
    let needed = plan.topology.publishers + plan.topology.subscribers + 3 * plan.workers + 16;
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ensure!(
        needed as u64 <= hard_limit,
        "this load needs {needed} open files, but `ulimit -Hn` allows {hard_limit}"
    );
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?)
}

fn connect<'a>(target: &Target, plan: &'a Plan) -> Result<Vec<Worker<'a>>> {
    let topology = &plan.topology;
    let mut dialer = Dialer::new(target, target.endpoint())?;
    let subscriber_dialers = target.subscriber_endpoints().into_iter();
    let subscriber_dialers = subscriber_dialers.map(|endpoint| Dialer::new(target, endpoint));
    let mut subscriber_dialers = subscriber_dialers.collect::<Result<Vec<_>>>()?;
    let mut assignments = Vec::from_iter((0..plan.workers).map(|_| (Vec::new(), Vec::new())));
    for id in 0..topology.subscribers {
        let server = id % subscriber_dialers.len();
        let dialer = &mut subscriber_dialers[server];
        let (_, receivers) = &mut assignments[plan.worker_of_subscriber(id)];
        receivers.push(Receiver {
            id,
            subscriber: Subscriber::new(Checker::of(topology, id)),
            connection: Some(dialer.open(topology.subscriptions(id))?),
        });
    }
    for id in 0..topology.publishers {
        let (senders, _) = &mut assignments[plan.worker_of_publisher(id)];
        senders.push(Sender::new(Publisher::new(id, plan), dialer.open([])?));
    }
    let workers = assignments.into_iter().enumerate();
    workers
        .map(|(id, (senders, receivers))| Ok(Worker::new(id, plan, senders, receivers)?))
        .collect()
}
