//! Passwords and users.

use super::Setting;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccessConfig {}

pub static SETTINGS: &[Setting] = &[];
