//! CONFIG GET and CONFIG SET: the settings as a client of a running broker sees them.

use super::Config;
use super::settings::Setting;
use crate::routing::Glob;

/// As much of a client's text as an error repeats.
const MAX_ECHO_BYTES: usize = 128;

/// Settings of Redis that tools ask for, with the values that are always true of this broker.
pub static FACTS: &[(&str, &str)] = &[
    ("appendonly", "no"),
    ("maxmemory", "0"),
    ("maxmemory-policy", "noeviction"),
    ("notify-keyspace-events", ""),
    ("replicaof", ""),
    ("save", ""),
    ("slaveof", ""),
];

/// Displays as Redis's reply, without the leading `ERR`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SetError {
    #[error("Unknown option or number of arguments for CONFIG SET - '{0}'")]
    Unknown(String),
    #[error("CONFIG SET failed (possibly related to argument '{name}') - {reason}")]
    Failed { name: String, reason: String },
}

impl SetError {
    fn failed(name: &str, reason: impl ToString) -> Self {
        let (name, reason) = (name.into(), reason.to_string());
        Self::Failed { name, reason }
    }
}

impl Config {
    /// The names that match `glob`, in any letter case, and their values.
    pub fn get(&self, glob: &[u8]) -> Vec<(&'static str, String)> {
        let glob = Glob::new(&glob.to_ascii_lowercase());
        let settings = Setting::all().filter(|s| glob.matches(s.name.as_bytes()));
        let facts = FACTS
            .iter()
            .filter(|(name, _)| glob.matches(name.as_bytes()));
        let settings = settings.map(|s| (s.name, (s.value.get)(self)));
        settings
            .chain(facts.map(|&(name, value)| (name, value.into())))
            .collect()
    }

    /// Applies every pair of name and value, or none.
    pub fn set(&mut self, pairs: &[(&[u8], &[u8])]) -> Result<(), SetError> {
        // As in Redis, a bad name is reported before any bad value.
        let mut changes: Vec<(&Setting, &[u8])> = Vec::new();
        for &(name, value) in pairs {
            let name = echo(name);
            // Frameworks switch off what they do not want, such as notifications, which are off.
            if FACTS
                .iter()
                .any(|(fact, is)| fact.eq_ignore_ascii_case(&name) && is.as_bytes() == value)
            {
                continue;
            }
            let setting = live_setting(&name)?;
            if changes.iter().any(|(seen, _)| seen.name == setting.name) {
                return Err(SetError::failed(&name, "duplicate parameter"));
            }
            changes.push((setting, value));
        }
        let mut changed = self.clone();
        for (setting, value) in changes {
            (setting.value.set)(&mut changed, &String::from_utf8_lossy(value))
                .map_err(|reason| SetError::failed(setting.name, reason))?;
        }
        *self = changed;
        Ok(())
    }
}

fn live_setting(name: &str) -> Result<&'static Setting, SetError> {
    let is_fact = FACTS
        .iter()
        .any(|(fact, _)| fact.eq_ignore_ascii_case(name));
    match Setting::named(name) {
        Some(setting) if setting.is_live() => Ok(setting),
        None if !is_fact => Err(SetError::Unknown(name.into())),
        _ => Err(SetError::failed(name, "can't set immutable config")),
    }
}

/// A line break would end the error reply early.
fn echo(text: &[u8]) -> String {
    let text = &text[..text.len().min(MAX_ECHO_BYTES)];
    String::from_utf8_lossy(text).replace(['\r', '\n'], " ")
}
