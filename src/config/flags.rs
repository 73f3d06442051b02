//! The command line: `--name value ...`, with several words after one flag as in redis-server.

use std::ffi::OsString;

use super::Config;
use super::settings::SETTINGS;

#[derive(Debug, PartialEq, Eq)]
pub enum Invocation {
    Serve(Config),
    Help,
    Version,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlagError {
    #[error("unknown argument {0:?}; see --help")]
    Unknown(String),
    #[error("--{name} takes {expected}, not {value:?}")]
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
            (setting.apply)(&mut config, &words).map_err(|expected| FlagError::Invalid {
                name: setting.name,
                expected,
                value: words.join(" "),
            })?;
        }
        Ok(Self::Serve(config))
    }
}

pub fn help() -> String {
    let mut text = format!(
        "{}\n\nUsage: corecast [--name value ...]\n\n",
        env!("CARGO_PKG_DESCRIPTION")
    );
    for setting in SETTINGS {
        let (name, hint, default) = (setting.name, setting.value_hint, setting.default);
        text += &format!("  --{name} {hint}  (default: {default})\n");
        text.extend(setting.help.lines().map(|line| format!("        {line}\n")));
    }
    text + "  --help, -h\n        Print this text.\n  --version, -v\n        Print the version.\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Invocation, String> {
        Invocation::parse(line.split_whitespace().map(OsString::from)).map_err(|e| e.to_string())
    }

    #[test]
    fn the_default_is_loopback_only_on_the_redis_port() {
        let config = Config::default();
        assert!(config.bind.iter().all(|address| address.ip.is_loopback()));
        assert_eq!(
            (config.bind.len(), config.port, config.shards),
            (2, 6379, None)
        );
    }

    #[test]
    fn a_flag_takes_the_words_up_to_the_next_flag() {
        let Ok(Invocation::Serve(config)) = parse("--bind * -::* --PORT=7000 --shards 3") else {
            panic!("the flags are valid");
        };
        let bound = config.bind.iter().map(|a| (a.ip.to_string(), a.optional));
        assert!(bound.eq([("0.0.0.0".into(), false), ("::".into(), true)]));
        assert_eq!(
            (config.port, config.shards.map(usize::from)),
            (7000, Some(3))
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (line, message) in [
            ("--prot 1", r#"unknown argument "--prot"; see --help"#),
            ("7000", r#"unknown argument "7000"; see --help"#),
            ("--port", r#"--port takes a number from 1 to 65535, not """#),
            (
                "--port 1 2",
                r#"--port takes a number from 1 to 65535, not "1 2""#,
            ),
            (
                "--shards 0",
                r#"--shards takes a number from 1 to 256, or auto, not "0""#,
            ),
            (
                "--bind home",
                r#"--bind takes one or more IP addresses, not "home""#,
            ),
        ] {
            assert_eq!(parse(line), Err(message.into()));
        }
    }
}
