//! Moves a load's bytes over a load's sockets, with nothing parsed, matched, copied or checked.
//!
//! Both sides know the size of every frame, so they count bytes, and send the same ones again and
//! again. `sender` stands in for the server, on a thread of its own, and `clients` for the load.

mod clients;
mod sender;
mod sockets;

use std::io;
use std::net::TcpStream;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use corecast_loadgen::{Traffic, Workload};

use self::clients::Clients;
use self::sender::Sender;
use crate::deployment::listeners;
use crate::sample::Sample;
use crate::timing::Timing;
use crate::workloads::Metric;

pub struct Exchange {
    clients: Clients,
    /// Dropping this stops the sender.
    running: mpsc::Sender<()>,
    sender: JoinHandle<io::Result<()>>,
}

impl Exchange {
    /// The sender's thread inherits the caller's CPU affinity.
    pub fn start(workload: &Workload, write_bytes: usize, first_port: u16) -> Result<Self> {
        let listener = listeners(first_port).next().context("no port is free")?;
        let connect = |_| -> io::Result<_> {
            let near = TcpStream::connect(listener.local_addr()?)?;
            let (far, _) = listener.accept()?;
            near.set_nodelay(true)?;
            far.set_nodelay(true)?;
            Ok((near, far))
        };
        let ends = |count| {
            (0..count)
                .map(connect)
                .collect::<io::Result<(Vec<_>, Vec<_>)>>()
        };
        let (publishers, from_publishers) = ends(workload.publishers)?;
        let (subscribers, to_subscribers) = ends(workload.subscribers)?;
        let traffic = Traffic::of(workload)?;
        let clients = Clients::new(publishers, subscribers, traffic, workload.pipeline)?;
        let mut sender = Sender::new(from_publishers, to_subscribers, traffic, write_bytes)?;
        let (running, stop) = mpsc::channel();
        let sender = thread::spawn(move || {
            let is_running = || stop.try_recv() == Err(mpsc::TryRecvError::Empty);
            while is_running() {
                // In the end, the clients hang up on whatever the sender is doing.
                if let Err(error) = sender.poll_once()
                    && is_running()
                {
                    return Err(error);
                }
            }
            Ok(())
        });
        Ok(Self {
            clients,
            running,
            sender,
        })
    }

    pub fn measure(self, metric: Metric, timing: Timing) -> Result<Sample> {
        let Self {
            mut clients,
            running,
            sender,
        } = self;
        let mut latencies_us = Vec::new();
        let is_timing = metric == Metric::P99Microseconds;
        let measured_from = Instant::now() + timing.warmup;
        let this_process = [std::process::id().cast_signed()];
        let sample = timing.time(&this_process, &[], || {
            if !is_timing {
                return clients.poll_once();
            }
            clients.await_answers()?;
            let started = Instant::now();
            let deliveries = clients.round_trip()?;
            if started >= measured_from {
                latencies_us.push(started.elapsed().as_secs_f64() * 1e6);
            }
            Ok(deliveries)
        });
        drop((running, clients));
        sender.join().expect("the sender does not panic")?;
        let mut sample = sample?;
        // Both sides are threads of this process.
        sample.server_cores -= sample.load_cores;
        if is_timing {
            latencies_us.sort_by(f64::total_cmp);
            let p99 = latencies_us.get(latencies_us.len() * 99 / 100);
            sample.value = *p99.context("nothing was timed")?;
        }
        ensure!(sample.value > 0.0, "nothing was delivered");
        Ok(sample)
    }
}
