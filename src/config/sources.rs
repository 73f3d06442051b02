//! The ways to get a configuration: from the command line, from a file's contents, or by reading
//! the files again. Each runs the loader and then builds the users.

use std::ffi::OsString;
use std::path::Path;

use super::arguments::{Action, CommandLine};
use super::error::{ConfigError, Location, Problem};
use super::loader::{Loaded, Loader, UserLine};
use super::{AccessConfig, Config};

#[derive(Debug)]
pub enum Invocation {
    Serve(Box<Loaded>),
    /// What could be read, and every error in the rest.
    Check(Box<Config>, Vec<ConfigError>),
    Help,
    Version,
}

impl Invocation {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, ConfigError> {
        let command_line = CommandLine::split(arguments);
        let is_check = command_line.action == Action::Check;
        let mut loader = match command_line.action {
            Action::Help => return Ok(Self::Help),
            Action::Version => return Ok(Self::Version),
            Action::Check => Loader::for_checking(),
            Action::Serve => Loader::default(),
        };
        let mut loaded = Loaded::default();
        let outcome = load(&mut loader, command_line).and_then(|(settings, lines)| {
            loaded = settings;
            loaded.config.access.load_users(&mut loader, lines)
        });
        if is_check {
            let errors = loader.into_errors().into_iter().chain(outcome.err());
            return Ok(Self::Check(loaded.config.into(), errors.collect()));
        }
        outcome.map(|_| Self::Serve(loaded.into()))
    }
}

/// Reads the contents of a file, which errors call `name`. Only `include` opens anything.
pub fn parse(contents: &[u8], name: &Path) -> Result<Loaded, ConfigError> {
    let mut loader = Loader::default();
    loader.apply_contents(contents, name)?;
    let (mut loaded, lines) = loader.finish()?;
    loaded.config.access.declare_users(&mut loader, &lines)?;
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
        let (loaded, lines) = load(&mut Loader::for_rereading(), CommandLine::split(arguments))?;
        self.replace_with(loaded.config.access, lines)
    }

    /// Refuses to open up the default user by omission, as a half-written file would.
    fn replace_with(&self, mut next: Self, lines: Vec<UserLine>) -> Result<Self, ConfigError> {
        let declares_default = next.load_users(&mut Loader::for_rereading(), lines)?;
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

/// A flag is a directive that follows the file's.
fn load(
    loader: &mut Loader,
    command_line: CommandLine,
) -> Result<(Loaded, Vec<UserLine>), ConfigError> {
    if let Some(file) = &command_line.file {
        let outcome = loader.apply_main_file(file);
        loader.report(outcome)?;
    }
    for flag in command_line.flags {
        let outcome = match flag {
            Ok(flag) => loader.apply(&flag.name, &flag.values),
            Err(problem) => Err(problem.into()),
        };
        loader.report(outcome)?;
    }
    loader.finish()
}
