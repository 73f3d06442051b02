//! The match stage: runs one shard's jobs against tables that no other thread touches.

use super::batch::{Answers, Batch, Job, Outcome, REFUSED};
use super::costly_patterns::{Tab, eviction_survey};
use super::survey::{Clients, CoreView, Survey};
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
        let (input, text): (&[u8], &[u8]) = (&batch.input, &batch.plan.text);
        let mut answers = Answers {
            outcomes: Vec::with_capacity(part.jobs.len()),
            targets: Vec::with_capacity(part.jobs.len()),
            ..Answers::default()
        };
        self.routes
            .warm(part.jobs.iter().filter_map(|job| match *job {
                Job::Route(kind, hash, channel, ..) => Some((kind, hash, channel.of(input))),
                _ => None,
            }));
        let mut tab = Tab::new(batch.is_remote());
        for job in &part.jobs {
            let first_target = answers.targets.len();
            let mut count = 0;
            match *job {
                Job::Route(kind, _, name, _, publisher)
                    if !tab.admits(publisher, kind, name.of(input), &self.routes) =>
                {
                    count = REFUSED
                }
                Job::Route(kind, hash, name, traffic, publisher) => {
                    let channel = name.of(input);
                    let cost;
                    (count, cost) = self.routes.route(kind, hash, channel, traffic, |target| {
                        answers.destinations.insert(target.core);
                        answers.targets.push(target);
                    });
                    if tab.charge(publisher, channel, traffic.messages, cost) {
                        self.costly_channel = Some(channel.into());
                    }
                    if tab.is_overdrawn(publisher) {
                        answers.targets.truncate(first_target);
                        count = REFUSED;
                    } else {
                        counters.publishes += traffic.messages;
                        counters.deliveries += traffic.messages * count;
                    }
                }
                Job::Join(target, hash, name) => self.routes.join(hash, name.of(text), target),
                Job::Leave(target, hash, name) => self.routes.leave(hash, name.of(text), target),
                Job::CountSubscribers(kind, hash, channel) => {
                    count = self.routes.subscribers(kind, hash, channel.of(text));
                }
                Job::CountPatterns => count = self.routes.pattern_count() as u64,
                Job::Survey(index) => batch.plan.surveys[index].ask(CoreView {
                    id: self.id,
                    routes: &self.routes,
                    counters,
                    clients,
                }),
            }
            let targets = Span::new(first_target, answers.targets.len());
            answers.outcomes.push(Outcome { count, targets });
        }

        assert!(
            part.answers.set(answers).is_ok(),
            "a shard sees a batch once"
        );
    }
}
