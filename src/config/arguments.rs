//! Splits the command line into a file, directives, and what to do with them.

use std::ffi::OsString;
use std::path::PathBuf;

use super::error::Problem;
use super::foreign;
use super::settings::Setting;
use crate::resp::split_words;

/// The flags that are not directives. Of several, the one that is last here wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    #[default]
    Serve,
    Check,
    Version,
    Help,
}

pub struct Flag {
    pub name: String,
    pub values: Vec<String>,
}

#[derive(Default)]
pub struct CommandLine {
    pub action: Action,
    pub file: Option<PathBuf>,
    pub flags: Vec<Result<Flag, Problem>>,
}

impl CommandLine {
    pub fn split(arguments: impl IntoIterator<Item = OsString>) -> Self {
        let mut line = Self::default();
        for argument in arguments {
            let word = argument.to_string_lossy().into_owned();
            let is_first = line.file.is_none() && line.flags.is_empty();
            match (line.flags.last_mut(), word.strip_prefix("--")) {
                (Some(Ok(flag)), _) if flag.claims(&word) => flag.values.push(word),
                _ if action(&word).is_some() => {
                    line.action = line.action.max(action(&word).unwrap_or_default());
                }
                (_, Some(flag)) => line.flags.push(Ok(Flag::parse(flag))),
                (Some(Ok(flag)), None) if !flag.may_have_claimed_a_typo() => flag.values.push(word),
                _ if is_first && !word.starts_with('-') => line.file = Some(argument.into()),
                _ => line.flags.push(Err(Problem::StrayArgument)),
            }
        }
        line
    }
}

impl Flag {
    /// Values may share the flag's argument: `--port=7000`, or `"--port 7000"` with a file's quoting.
    fn parse(flag: &str) -> Self {
        let (name, rest) = flag.split_at(flag.find(['=', ' ']).unwrap_or(flag.len()));
        let takes_one = name.eq_ignore_ascii_case("include")
            || Setting::named(name).is_some_and(|setting| !setting.takes_a_list());
        let words = split_words(rest.as_bytes())
            .filter(|words| rest.starts_with(' ') && (words.len() == 1 || !takes_one));
        let values = match words {
            Some(words) => Vec::from_iter(words.iter().map(|w| String::from_utf8_lossy(w).into())),
            None => Vec::from_iter(rest.get(1..).map(String::from)),
        };
        let name = name.to_owned();
        Self { name, values }
    }

    /// As in Redis, the word after a flag is its value, even if it looks like a flag. But a known
    /// flag stays one, and so does one that brings a value. Otherwise a value that the shell has
    /// lost would take the next setting with it.
    fn claims(&self, word: &str) -> bool {
        let name = self.name.to_ascii_lowercase();
        let flag = word.strip_prefix("--").map(Self::parse);
        let is_known = flag.is_some_and(|flag| foreign::is_known(&flag.name.to_ascii_lowercase()));
        if !self.values.is_empty() || name == "save" {
            false
        } else if Setting::named(&name).is_some_and(Setting::is_password) {
            true
        } else if name.ends_with("auth") || name.ends_with("-pass") {
            // These passwords are ignored, so a `--requirepass` taken for one would be lost unseen.
            !is_known
        } else {
            let brings_a_value = word.starts_with("--") && word.contains(['=', ' ']);
            !is_known && !brings_a_value && action(word).is_none()
        }
    }

    /// In `--bind --requirepas secret`, the last word must be neither used nor repeated.
    fn may_have_claimed_a_typo(&self) -> bool {
        matches!(&self.values[..], [first] if first.starts_with("--"))
    }
}

fn action(word: &str) -> Option<Action> {
    match word {
        "--check-config" => Some(Action::Check),
        "--version" | "-v" => Some(Action::Version),
        "--help" | "-h" => Some(Action::Help),
        _ => None,
    }
}
