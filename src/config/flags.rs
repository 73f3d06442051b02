//! The command line: `--name value ...`, with several words after one flag as in redis-server.

use std::ffi::OsString;

use super::Config;
use super::settings::SETTINGS;

#[derive(Debug, PartialEq, Eq)]
pub enum Invocation {
    Serve(Box<Config>),
    Help,
    Version,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlagError {
    #[error("unknown argument {0:?}; see --help")]
    Unknown(String),
    #[error("--{name} {value:?}: {expected}")]
    Invalid {
        name: &'static str,
        expected: String,
        value: String,
    },
}

impl Invocation {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, FlagError> {
        let arguments: Vec<String> = arguments
            .into_iter()
            .map(|argument| argument.to_string_lossy().into_owned())
            .collect();
        let mut config = Config::default();
        for group in arguments.chunk_by(|_, next| !next.starts_with("--")) {
            let (flag, attached) = group[0].split_once('=').unwrap_or((&group[0], ""));
            let name = match flag {
                "--help" | "-h" => return Ok(Self::Help),
                "--version" | "-v" => return Ok(Self::Version),
                _ => flag.strip_prefix("--").unwrap_or_default(),
            };
            let setting = SETTINGS.iter().find(|s| s.name.eq_ignore_ascii_case(name));
            let setting = setting.ok_or_else(|| FlagError::Unknown(flag.into()))?;
            let values = [attached]
                .into_iter()
                .chain(group[1..].iter().map(|s| &**s));
            let words: Vec<_> = values.flat_map(str::split_whitespace).collect();
            (setting.set)(&mut config, &words.join(" ")).map_err(|expected| {
                FlagError::Invalid {
                    name: setting.name,
                    expected: expected.to_string(),
                    value: words.join(" "),
                }
            })?;
        }
        Ok(Self::Serve(config.into()))
    }
}

pub fn help() -> String {
    let mut text = format!(
        "{}\n\nUsage: corecast [--name value ...]\n\n",
        env!("CARGO_PKG_DESCRIPTION")
    );
    for setting in SETTINGS {
        let (name, hint, default) = (
            setting.name,
            setting.shape,
            (setting.get)(&Config::default()),
        );
        text += &format!("  --{name} {hint}  (default: {default})\n");
        text.extend(setting.help.lines().map(|line| format!("        {line}\n")));
    }
    text + "  --help, -h\n        Print this text.\n  --version, -v\n        Print the version.\n"
}
