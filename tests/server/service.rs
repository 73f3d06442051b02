//! Running under systemd.
