//! The match stage: runs one shard's jobs against tables that no other thread touches.

use super::batch::{Answers, Batch, Job, Outcome};
use super::survey::{Clients, CoreView};
use crate::resp::Span;
use crate::routing::{CoreId, Routes};
use crate::telemetry::Counters;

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
        let part = &batch.plan.parts[self.id.index()];
        let (input, text): (&[u8], &[u8]) = (&batch.input, &batch.plan.text);
        let mut answers = Answers {
            outcomes: Vec::with_capacity(part.jobs.len()),
            targets: Vec::with_capacity(part.jobs.len()),
            ..Answers::default()
        };
        self.routes
            .warm(part.jobs.iter().filter_map(|job| match *job {
                Job::Route(kind, hash, channel, _) => Some((kind, hash, channel.of(input))),
                _ => None,
            }));
        for job in &part.jobs {
            let first_target = answers.targets.len();
            let mut count = 0;
            match *job {
                Job::Route(kind, hash, channel, traffic) => {
                    count = self
                        .routes
                        .route(kind, hash, channel.of(input), traffic, |target| {
                            answers.destinations.insert(target.core);
                            answers.targets.push(target);
                        });
                    counters.publishes += traffic.messages;
                    counters.deliveries += traffic.messages * count;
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
        answers.match_cost = self.routes.take_tried_pattern_bytes() / part.jobs.len();
        assert!(
            part.answers.set(answers).is_ok(),
            "a shard sees a batch once"
        );
    }
}
