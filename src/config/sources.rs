//! The ways to get a configuration: from the command line, from a file's contents, or by reading
//! the files again. Each runs the loader and then builds the users.

use std::ffi::OsString;
use std::path::Path;

use super::AccessConfig;
use super::error::{ConfigError, Location, Problem};
use super::loader::{Loaded, Loader, UserLine};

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

/// Reads the contents of a file, which errors call `name`. Only `include` opens anything.
pub fn parse(contents: &[u8], name: &Path) -> Result<Loaded, ConfigError> {
    let mut loader = Loader::default();
    loader.apply_contents(contents, name)?;
    let (mut loaded, lines) = loader.finish()?;
    loaded.config.access.declare_users(&lines)?;
    Ok(loaded)
}

impl AccessConfig {
    /// These settings, with the users that the ACL file has now.
    pub fn reread_acl_file(&self) -> Result<Self, ConfigError> {
        self.replace_with(self.clone(), Vec::new())
    }

    /// The settings and users that the process's `arguments` and their files give now.
    pub fn reread_configuration(
        &self,
        arguments: impl IntoIterator<Item = OsString>,
    ) -> Result<Self, ConfigError> {
        let (loaded, lines) = load(Loader::for_rereading(), &Vec::from_iter(arguments))?;
        self.replace_with(loaded.config.access, lines)
    }

    /// Refuses to open up the default user by omission, as a half-written file would.
    fn replace_with(&self, mut next: Self, lines: Vec<UserLine>) -> Result<Self, ConfigError> {
        let declares_default = next.load_users(Loader::for_rereading(), lines)?;
        let passwordless_user = next.users.passwordless_user();
        if !declares_default
            && passwordless_user.is_some()
            && passwordless_user != self.users.passwordless_user()
        {
            return Err(ConfigError::new(Location::Whole, Problem::LeftOpen));
        }
        Ok(next)
    }
}

/// Reads `[FILE] [--name value ...]`. A flag is a directive that follows the file's.
fn load(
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
