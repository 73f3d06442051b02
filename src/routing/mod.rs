//! Who is interested in a channel.
