//! The match stage: runs one shard's jobs against tables that no other thread touches.

use super::ClientId;
use super::batch::{Answers, Batch, Job, Listing, Outcome};
use crate::resp::{Protocol, Span, Writer};
use crate::routing::{CoreId, Glob, Kind, Routes};

pub struct Shard {
    id: CoreId,
    routes: Routes,
    backlog_limit_bytes: usize,
}

impl Shard {
    pub fn new(id: CoreId, backlog_limit_bytes: usize) -> Self {
        Self {
            id,
            routes: Routes::default(),
            backlog_limit_bytes,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.routes.is_empty()
    }

    pub fn answer(&mut self, batch: &Batch) {
        let part = &batch.plan.parts[self.id.index()];
        part.answers
            .get_or_init(|| self.run(&part.jobs, &batch.input, &batch.plan.text));
    }

    fn run(&mut self, jobs: &[Job], input: &[u8], text: &[u8]) -> Answers {
        let mut answers = Answers {
            outcomes: Vec::with_capacity(jobs.len()),
            targets: Vec::with_capacity(jobs.len()),
            ..Answers::default()
        };
        let mut listed = Listed::default();
        self.routes.warm(jobs.iter().filter_map(|job| match *job {
            Job::Route(kind, hash, _) => Some((kind, hash)),
            _ => None,
        }));
        for job in jobs {
            let first_target = answers.targets.len();
            let mut count = 0;
            match *job {
                Job::Route(kind, hash, channel) => {
                    count = self.routes.route(kind, hash, channel.of(input), |target| {
                        answers.destinations.insert(target.core);
                        answers.targets.push(target);
                    });
                }
                Job::Join(target, hash, name) => self.routes.join(hash, name.of(text), target),
                Job::Leave(target, hash, name) => self.routes.leave(hash, name.of(text), target),
                Job::CountSubscribers(kind, hash, channel) => {
                    count = self.routes.subscribers(kind, hash, channel.of(text));
                }
                Job::CountPatterns => count = self.routes.pattern_count() as u64,
                Job::ListChannels(kind, client, filter) => {
                    let listed_bytes = listed.by(client);
                    let listing = (*listed_bytes <= self.backlog_limit_bytes)
                        .then(|| self.list(kind, filter.map(|glob| Glob::new(glob.of(text)))))
                        .inspect(|listing| *listed_bytes += listing.bulk_strings.len());
                    answers.listings.push(listing);
                }
            }
            let targets = Span::new(first_target, answers.targets.len());
            answers.outcomes.push(Outcome { count, targets });
        }
        answers
    }

    fn list(&self, kind: Kind, filter: Option<Glob>) -> Listing {
        let mut listing = Listing::default();
        let mut writer = Writer::new(&mut listing.bulk_strings, Protocol::Resp2);
        for channel in self.routes.channels(kind) {
            if filter.as_ref().is_none_or(|glob| glob.matches(channel)) {
                writer.bulk(channel);
                listing.channels += 1;
            }
        }
        listing
    }
}

/// The bytes listed for the current client. A pipeline of listings is short to
/// send and huge to answer, so it is cut off before it reaches an outbox.
#[derive(Default)]
struct Listed {
    client: Option<ClientId>,
    bytes: usize,
}

impl Listed {
    fn by(&mut self, client: ClientId) -> &mut usize {
        if self.client.replace(client) != Some(client) {
            self.bytes = 0;
        }
        &mut self.bytes
    }
}
