//! Stopping without losing a message.
