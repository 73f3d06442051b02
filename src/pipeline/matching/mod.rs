//! The match stage: runs one shard's jobs against tables that no other thread touches.

use super::batch::{Batch, Job, Matches, Push, Route, prefetch};
use crate::counters::Counters;
use crate::ids::CoreId;
use crate::pipeline::batch::{Clients, CoreView};
use crate::resp::Span;
use crate::routing::Routes;

pub struct Shard {
    id: CoreId,
    pub routes: Routes,
}

impl Shard {
    pub fn new(id: CoreId) -> Self {
        let routes = Routes::default();
        Self { id, routes }
    }

    pub fn answer(&mut self, batch: &Batch, counters: &mut Counters, clients: &mut dyn Clients) {
        let part = batch.part_of(self.id);
        let input: &[u8] = &batch.input;
        let mut counts = Vec::with_capacity(part.jobs.len());
        let mut pushes = Vec::with_capacity(part.jobs.len());
        let mut subscribers = 0;
        let routes = part.jobs.iter().filter_map(|job| match job {
            Job::Route(route) => Some(route),
            _ => None,
        });
        if batch.origin != self.id {
            // A name may be empty, but a CRLF follows it.
            let name = |route: &Route| Span::new(route.channel.start, route.channel.end + 1);
            prefetch::for_reading(input, routes.clone().map(name));
            prefetch::for_writing(&mut counts);
            prefetch::for_writing(&mut pushes);
        }
        self.routes
            .warm(routes.map(|route| (route.kind, route.hash, route.channel.of(input))));
        for job in &part.jobs {
            let count = match *job {
                Job::Route(route) => {
                    let (channel, traffic) = (route.channel.of(input), route.traffic);
                    let step = route.step;
                    let add = |target| pushes.push(Push { step, target });
                    let count = self
                        .routes
                        .route(route.kind, route.hash, channel, traffic, add);
                    counters.publishes += traffic.messages;
                    counters.deliveries += traffic.messages * count;
                    subscribers += count;
                    count
                }
                _ => self.run_other(job, batch, counters, clients),
            };
            counts.push(count);
        }
        let matches = Matches::new(counts, pushes, subscribers);
        assert!(
            part.matches.set(matches).is_ok(),
            "a shard sees a batch once"
        );
    }

    /// Kept out of the loop over publishes, which then fits its registers.
    #[inline(never)]
    fn run_other(
        &mut self,
        job: &Job,
        batch: &Batch,
        counters: &mut Counters,
        clients: &mut dyn Clients,
    ) -> u64 {
        let (routes, text) = (&mut self.routes, &*batch.plan.text);
        match *job {
            Job::Route(..) => unreachable!("publishes are routed by the caller"),
            Job::Join(target, hash, name) => routes.join(hash, name.of(text), target),
            Job::Leave(target, hash, name) => routes.leave(hash, name.of(text), target),
            Job::CountSubscribers(kind, hash, channel) => {
                return routes.subscribers(kind, hash, channel.of(text));
            }
            Job::CountPatterns => return routes.pattern_count() as u64,
            Job::CoreQuery(index) => batch.plan.queries[index].ask(CoreView {
                id: self.id,
                routes,
                counters,
                clients,
            }),
        }
        0
    }
}
