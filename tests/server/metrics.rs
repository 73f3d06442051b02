//! The metrics port.
