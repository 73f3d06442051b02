//! Names what is wrong with a stream that an operator has made or edited, and the cure.
//!
//! The link tries such a stream all the same. Some flaws do harm only under load, and whether the
//! stream works shows in the probes.

use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy};
use itertools::{EitherOrBoth, Itertools};

/// A smaller message would hold little but a segment's own fields.
pub const LEAST_MESSAGE_BYTES: usize = 512;
/// A stream that keeps less gives a gap to a node that is away for a moment.
const LEAST_BYTES: i64 = 4 << 20;
const LEAST_MESSAGES: i64 = 1000;
const LEAST_AGE: Duration = Duration::from_secs(30);

/// Each flaw continues a sentence that begins with the stream's name.
pub fn of(config: &Config, segment_subject: &str, control_subject: &str) -> Vec<String> {
    let is_below = |limit: i64, least: i64| (1..least).contains(&limit);
    let (bytes, counts) = (
        config.max_bytes,
        [config.max_messages, config.max_messages_per_subject],
    );
    let has_size_limit = bytes > 0 || config.max_messages > 0 || config.discard_new_per_subject;
    let subjects = format!("set its `subjects` to `{segment_subject}` alone");
    let anew = "delete it, and a node will make it anew";
    let checks = [
        (config.sealed, "is `sealed`, so it takes no messages", anew),
        (
            config.mirror.is_some(),
            "is a `mirror`, so it takes no messages",
            anew,
        ),
        (
            takes(config, control_subject),
            "also stores heartbeats, which every node must read and skip",
            &subjects,
        ),
        (
            config.sources.iter().flatten().next().is_some(),
            "also stores the messages of other streams",
            "remove its `sources`",
        ),
        (
            config.no_ack,
            "does not confirm what it stores",
            "turn `no_ack` off",
        ),
        (
            config.retention != RetentionPolicy::Limits,
            "has a `retention` other than `limits`, so it drops messages that a node may need",
            anew,
        ),
        (
            config.discard == DiscardPolicy::New && has_size_limit,
            "refuses messages once it is full",
            "set `discard` to `old`",
        ),
        (
            is_below(config.max_message_size.into(), LEAST_MESSAGE_BYTES as i64),
            "has too small a `max_msg_size`",
            "set it to -1",
        ),
        (
            is_below(bytes, LEAST_BYTES),
            "keeps too few bytes",
            "raise `max_bytes`",
        ),
        (
            counts.iter().any(|&count| is_below(count, LEAST_MESSAGES)),
            "keeps too few messages",
            "set `max_msgs` and `max_msgs_per_subject` to -1",
        ),
        (
            !config.max_age.is_zero() && config.max_age < LEAST_AGE,
            "keeps messages too briefly",
            "raise `max_age`",
        ),
    ];
    let found = checks.into_iter().filter(|&(is_found, ..)| is_found);
    Vec::from_iter(found.map(|(_, flaw, cure)| format!("{flaw}; {cure}")))
}

/// Whether the stream stores what is published to `subject`.
pub fn takes(config: &Config, subject: &str) -> bool {
    config.subjects.iter().any(|filter| {
        let mut tokens = filter.split('.').zip_longest(subject.split('.'));
        let decisive = tokens.find_map(|pair| match pair {
            EitherOrBoth::Both(">", _) => Some(true),
            EitherOrBoth::Both(wanted, token) if wanted == "*" || wanted == token => None,
            _ => Some(false),
        });
        decisive.unwrap_or(true)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_as_in_nats() {
        let takes_abc = |filter: &str| {
            let config = Config {
                subjects: vec!["other".into(), filter.into()],
                ..Config::default()
            };
            takes(&config, "a.b.c")
        };
        assert!(["a.b.c", "a.*.c", "a.b.>", ">"].into_iter().all(takes_abc));
        let others = ["a.b", "a.*", "a.b.c.>", "a.b.c.*", "a.x.>", "a.b.cc"];
        assert!(!others.into_iter().any(takes_abc));
    }
}
