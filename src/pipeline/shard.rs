//! The match stage: runs one shard's jobs against tables that no other thread touches.

use super::batch::{Answers, Batch, Job, Outcome, REFUSED, Route};
use super::costly_patterns::{FREE_COST, Tab, eviction_survey};
use super::survey::{Clients, CoreView, Survey};
use crate::client::ClientId;
use crate::resp::Span;
use crate::routing::{CoreId, Routes};
use crate::telemetry::Counters;

pub struct Shard {
    id: CoreId,
    pub routes: Routes,
    /// The latest channel that cost more than any one subscriber may.
    costly_channel: Option<Box<[u8]>>,
}

impl Shard {
    pub fn new(id: CoreId) -> Self {
        let routes = Routes::default();
        Self {
            id,
            routes,
            costly_channel: None,
        }
    }

    /// A survey that disconnects whoever has made matching too costly, if it has been.
    pub fn take_eviction_survey(&mut self) -> Option<Box<dyn Survey>> {
        self.costly_channel.take().map(eviction_survey)
    }

    pub fn answer(&mut self, batch: &Batch, counters: &mut Counters, clients: &mut dyn Clients) {
        let part = &batch.plan.parts[self.id.index()];
        let input: &[u8] = &batch.input;
        let mut answers = Answers {
            outcomes: Vec::with_capacity(part.jobs.len()),
            targets: Vec::with_capacity(part.jobs.len()),
            ..Answers::default()
        };
        self.routes
            .warm(part.jobs.iter().filter_map(|job| match *job {
                Job::Route(route) => Some((route.kind, route.hash, route.channel.of(input))),
                _ => None,
            }));
        let mut tab = Tab::new(batch.is_remote());
        for job in &part.jobs {
            let first_target = answers.targets.len();
            let count = match *job {
                Job::Route(route) => match self.route(route, input, &mut tab, &mut answers) {
                    Some(count) => {
                        counters.publishes += route.traffic.messages;
                        counters.deliveries += route.traffic.messages * count;
                        answers.subscribers += count;
                        count
                    }
                    None => REFUSED,
                },
                _ => self.run_other(job, batch, counters, clients),
            };
            let targets = Span::new(first_target, answers.targets.len());
            answers.outcomes.push(Outcome { count, targets });
        }
        assert!(
            part.answers.set(answers).is_ok(),
            "a shard sees a batch once"
        );
    }

    /// Adds a publish's targets and counts its subscribers, unless it is refused.
    #[inline(always)]
    fn route(
        &mut self,
        route: Route,
        input: &[u8],
        tab: &mut Tab,
        answers: &mut Answers,
    ) -> Option<u64> {
        let Route {
            kind,
            hash,
            traffic,
            publisher,
            ..
        } = route;
        let (channel, first_target) = (route.channel.of(input), answers.targets.len());
        if tab.may_refuse(channel) && !tab.admits(publisher, kind, channel, &self.routes) {
            return None;
        }
        let (count, cost) = self
            .routes
            .route(kind, hash, channel, traffic, |target| answers.add(target));
        if cost > FREE_COST && !self.charge(tab, publisher, channel, traffic.messages, cost) {
            answers.targets.truncate(first_target);
            return None;
        }
        Some(count)
    }

    /// Returns whether the publish stands.
    #[cold]
    fn charge(
        &mut self,
        tab: &mut Tab,
        publisher: ClientId,
        channel: &[u8],
        messages: u64,
        cost: usize,
    ) -> bool {
        if tab.charge(publisher, channel, messages, cost) {
            self.costly_channel = Some(channel.into());
        }
        !tab.is_overdrawn(publisher)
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
            Job::Survey(index) => batch.plan.surveys[index].ask(CoreView {
                id: self.id,
                routes,
                counters,
                clients,
            }),
        }
        0
    }
}
