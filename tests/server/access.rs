//! Passwords, users and their rules.
