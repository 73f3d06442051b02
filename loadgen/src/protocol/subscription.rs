//! Describes a subscription in terms that both protocols can encode.

#[derive(Clone, Copy, PartialEq)]
pub enum TopicKind {
    Channel,
    ShardChannel,
    Pattern,
}

/// A topic as the server is told of it.
pub struct Subscription {
    pub name: String,
    /// Unique among a connection's subscriptions.
    pub id: String,
    pub kind: TopicKind,
    /// The name of its queue group.
    pub group: Option<&'static str>,
}
