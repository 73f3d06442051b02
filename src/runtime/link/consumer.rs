//! Makes and deletes this node's consumer. It has one at a time, since accounts limit them.

use std::cell::Cell;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::Stream;
use tokio::time::timeout;

use super::context::LinkContext;
use super::setup;
use super::stream::{ReadResult, interrupted};

/// NATS deletes a consumer that is unused for so long, such as that of a node that was killed.
const LIFETIME: Duration = Duration::from_secs(10);
/// No answer comes if the consumer's server is dead, or the user may not delete.
const DELETE_WAIT: Duration = Duration::from_millis(200);

/// The name of the consumer that this node has made and not yet deleted.
#[derive(Default)]
pub struct OwnConsumer(Cell<Option<String>>);

pub async fn replace(
    link: &LinkContext,
    stream: &Stream,
    deliver_policy: DeliverPolicy,
) -> ReadResult<PullConsumer> {
    delete(link).await;
    let limits = stream.cached_info().config.consumer_limits.as_ref();
    let longest = limits.map(|limits| limits.inactive_threshold);
    let longest = longest.filter(|limit| !limit.is_zero());
    let config = pull::Config {
        deliver_policy,
        ack_policy: AckPolicy::None,
        memory_storage: true,
        num_replicas: 1,
        inactive_threshold: LIFETIME.min(longest.unwrap_or(LIFETIME)),
        ..Default::default()
    };
    let consumer = stream.create_consumer(config).await.map_err(interrupted)?;
    let name = consumer.cached_info().name.clone();
    link.consumer.0.set(Some(name));
    Ok(consumer)
}

pub async fn delete(link: &LinkContext) {
    if link.is_connected()
        && let Some(name) = link.consumer.0.take()
    {
        let jetstream = setup::context(link);
        let deleted = jetstream.delete_consumer_from_stream(name, setup::stream_name(link));
        _ = timeout(DELETE_WAIT, deleted).await;
    }
}
