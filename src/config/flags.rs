//! The command line, `[FILE] [--name value ...]`. A flag is a directive that follows the file's.

use std::ffi::OsString;
use std::path::Path;

use super::error::{ConfigError, Problem};
use super::loader::{Loaded, Loader};
use super::users::UserLine;

#[derive(Debug, PartialEq, Eq)]
pub enum Invocation {
    Serve(Box<Loaded>),
    Help,
    Version,
}

impl Invocation {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, ConfigError> {
        let arguments: Vec<_> = arguments.into_iter().collect();
        for argument in &arguments {
            match argument.to_str() {
                Some("--help" | "-h") => return Ok(Self::Help),
                Some("--version" | "-v") => return Ok(Self::Version),
                _ => {}
            }
        }
        let (mut loaded, lines) = load(Loader::default(), &arguments)?;
        loaded.config.access.load_users(Loader::default(), lines)?;
        Ok(Self::Serve(loaded.into()))
    }
}

pub(super) fn load(
    mut loader: Loader,
    arguments: &[OsString],
) -> Result<(Loaded, Vec<UserLine>), ConfigError> {
    let flags = match arguments.split_first() {
        Some((file, flags)) if !file.as_encoded_bytes().starts_with(b"-") => {
            loader.apply_main_file(Path::new(file))?;
            flags
        }
        _ => arguments,
    };
    let words: Vec<String> = flags.iter().map(|w| w.to_string_lossy().into()).collect();
    for group in words.chunk_by(|_, next| !next.starts_with("--")) {
        let flag = group[0].strip_prefix("--").ok_or(Problem::StrayArgument)?;
        // The first value may share the flag's argument: `--port=7000` or `"--port 7000"`.
        let mut parts = flag.splitn(2, ['=', ' ']);
        let name = parts.next().unwrap_or(flag);
        let values: Vec<_> = parts.map(String::from).chain(group[1..].to_vec()).collect();
        loader.apply(name, &values)?;
    }
    loader.finish()
}
