//! Builds a configuration from directives, in order, whether they come from files or from flags.
//!
//! It reads the files that it is told to, and touches nothing else.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::mem;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::Config;
use super::error::{ConfigError, Location, MAX_FILES, MAX_INCLUDE_DEPTH, MAX_TOTAL_BYTES, Problem};
use super::foreign::{self, Refusal, Verdict};
use super::settings::Setting;
use crate::access::is_foreign_command;
use crate::catalog::Command;
use crate::resp::split_words;

/// No known directive has a longer name.
const MAX_NAME_CHARS: usize = 64;
/// A check stops after this many, since the file is then hardly a configuration.
const MAX_ERRORS: usize = 1000;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    pub config: Config,
    /// The names of the directives that had no effect.
    pub ignored: BTreeSet<String>,
}

/// A `user` line. It is parsed last, because an `acl-pubsub-default` below it applies to it too.
pub struct UserLine {
    pub location: Location,
    /// The name, and then the rules.
    pub words: Vec<String>,
}

#[derive(Default)]
pub struct Loader {
    loaded: Loaded,
    user_lines: Vec<UserLine>,
    /// Judged last, since a later line may take one back, or turn on what makes it matter.
    refusals: Vec<(String, &'static Refusal, Location)>,
    /// What is wrong with the latest `tls-protocols`. It matters only if TLS is on in the end.
    protocols_error: Option<ConfigError>,
    /// The names that `rename-command` has hidden, in lower case.
    hidden_commands: BTreeSet<String>,
    /// The errors so far, if the loader is to go on after one.
    errors: Option<Vec<ConfigError>>,
    /// Where the directive being applied stands.
    location: Location,
    /// Only regular files can be read again: a pipe would be empty, or would never end.
    is_rereading: bool,
    /// The device and inode of each file being read, outermost first.
    open_files: Vec<(u64, u64)>,
    files_read: usize,
    bytes_read: usize,
}

impl Loader {
    pub fn for_rereading() -> Self {
        Self {
            is_rereading: true,
            ..Self::default()
        }
    }

    pub fn for_checking() -> Self {
        Self {
            errors: Some(Vec::new()),
            ..Self::default()
        }
    }

    /// Keeps an error for later if this is a check, and otherwise passes it on.
    pub fn report(&mut self, outcome: Result<(), ConfigError>) -> Result<(), ConfigError> {
        match (outcome, &mut self.errors) {
            (Err(error), Some(errors)) if errors.len() < MAX_ERRORS => {
                errors.push(error);
                Ok(())
            }
            (outcome, _) => outcome,
        }
    }

    pub fn into_errors(self) -> Vec<ConfigError> {
        self.errors.unwrap_or_default()
    }

    /// As in Redis, such a file has no quoting: a quote is part of its word.
    pub fn read_acl_file(&mut self, path: &Path) -> Result<Vec<UserLine>, ConfigError> {
        (self.files_read, self.bytes_read) = (0, 0);
        let contents = self
            .enter(path)
            .map_err(|problem| ConfigError::new(Location::Whole, problem))?;
        self.for_each_line(&contents, path, |loader, line| {
            let words: Vec<_> = line.split_ascii_whitespace().map(String::from).collect();
            match words.split_first() {
                Some((name, values)) if name.eq_ignore_ascii_case("user") => {
                    loader.apply(name, values)
                }
                _ => Err(Problem::NotAUser.into()),
            }
        })?;
        Ok(mem::take(&mut self.user_lines))
    }

    pub fn apply_main_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        self.apply_file(path)?;
        let absolute = std::path::absolute(path);
        self.loaded.config.file = Some(absolute.map_err(|e| Problem::Unreadable(path.into(), e))?);
        Ok(())
    }

    pub fn apply(&mut self, name: &str, values: &[String]) -> Result<(), ConfigError> {
        if name.eq_ignore_ascii_case("include") {
            return self.include(only_value("include", values)?);
        }
        if name.eq_ignore_ascii_case("user") {
            let (location, words) = (self.location.clone(), values.into());
            self.user_lines.push(UserLine { location, words });
            return Ok(());
        }
        if name.eq_ignore_ascii_case("rename-command") {
            return Ok(self.rename_command(values)?);
        }
        match Setting::named(name) {
            Some(setting) => self.set(setting, values)?,
            None => self.ignore_or_refuse(name, values)?,
        }
        Ok(())
    }

    /// As in Redis, the last `dir` applies to all of these paths, wherever they were set.
    pub fn finish(&mut self) -> Result<(Loaded, Vec<UserLine>), ConfigError> {
        for (name, Refusal { needs, reason, .. }, location) in mem::take(&mut self.refusals) {
            if needs.is_none_or(|feature| (feature.is_on)(&self.loaded.config)) {
                self.report(Err(ConfigError::new(
                    location,
                    Problem::Refused { name, reason },
                )))?;
            } else {
                self.loaded.ignored.insert(name);
            }
        }
        match self.protocols_error.take() {
            Some(error) if self.loaded.config.tls.port != 0 => self.report(Err(error))?,
            Some(_) => _ = self.loaded.ignored.insert("tls-protocols".into()),
            None => {}
        }
        if let (Some(_), Some(line)) = (&self.loaded.config.access.aclfile, self.user_lines.first())
        {
            let location = line.location.clone();
            self.report(Err(ConfigError::new(location, Problem::UsersInTwoPlaces)))?;
        }
        let config = &mut self.loaded.config;
        let paths = [
            &mut config.access.aclfile,
            &mut config.bridge.ca_cert_file,
            &mut config.bridge.cert_file,
            &mut config.bridge.key_file,
            &mut config.cluster.credentials_file,
            &mut config.cluster.ca_cert_file,
            &mut config.cluster.cert_file,
            &mut config.cluster.key_file,
            &mut config.logfile,
            &mut config.pidfile,
            &mut config.unixsocket,
            &mut config.tls.cert_file,
            &mut config.tls.key_file,
            &mut config.tls.ca_cert_file,
            &mut config.tls.ca_cert_dir,
        ];
        for path in paths.into_iter().flatten() {
            *path = config.dir.join(&path);
        }
        Ok((mem::take(&mut self.loaded), mem::take(&mut self.user_lines)))
    }

    fn apply_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let contents = self.enter(path)?;
        self.apply_contents(&contents, path)?;
        self.open_files.pop();
        Ok(())
    }

    pub fn apply_contents(&mut self, contents: &[u8], path: &Path) -> Result<(), ConfigError> {
        self.for_each_line(contents, path, Self::apply_line)
    }

    /// Leaves out blank lines and comments.
    fn for_each_line(
        &mut self,
        contents: &[u8],
        path: &Path,
        apply: impl Fn(&mut Self, &str) -> Result<(), ConfigError>,
    ) -> Result<(), ConfigError> {
        let (text, ..) = encoding_rs::UTF_8.decode(contents);
        // A lone CR ends a line too, or a comment would hide all that follows it.
        let lines = text
            .lines()
            .flat_map(|line| line.split('\r'))
            .map(str::trim);
        let outer = self.location.clone();
        for (number, line) in (1..).zip(lines) {
            if !line.is_empty() && !line.starts_with('#') {
                self.location = Location::Line(path.into(), number);
                let outcome = apply(self, line).map_err(|error| error.at(&self.location));
                self.report(outcome)?;
            }
        }
        self.location = outer;
        Ok(())
    }

    fn apply_line(&mut self, line: &str) -> Result<(), ConfigError> {
        // Splitting `requirepass"secret"` would make the secret part of a name that errors repeat.
        let name_bytes = leading_name(line).len();
        if name_bytes > 0 && line[name_bytes..].starts_with(['"', '\'']) {
            return Err(Problem::Quotes.into());
        }
        let words = split_words(line.as_bytes()).ok_or(Problem::Quotes)?;
        let words: Vec<String> = words
            .iter()
            .map(|w| String::from_utf8_lossy(w).into())
            .collect();
        match words.split_first() {
            Some((name, values)) => self.apply(name, values),
            None => Ok(()),
        }
    }

    fn set(&mut self, setting: &Setting, values: &[String]) -> Result<(), Problem> {
        let name = setting.name;
        let value = match values {
            [_, _, ..] if setting.takes_a_list() => values.join(" "),
            _ => only_value(name, values)?.into(),
        };
        let outcome = (setting.value.set)(&mut self.loaded.config, &value).map_err(|cause| {
            if setting.is_secret() {
                Problem::SecretValue(name, cause)
            } else {
                Problem::Value { name, value, cause }
            }
        });
        if name != "tls-protocols" {
            return outcome;
        }
        let locate = |problem| ConfigError::new(self.location.clone(), problem);
        self.protocols_error = outcome.err().map(locate);
        Ok(())
    }

    /// Hiding a command that only Redis has changes nothing. A mistyped one would stay available.
    fn rename_command(&mut self, values: &[String]) -> Result<(), Problem> {
        let renames = &mut self.loaded.config.renames;
        let [old, new] = values else {
            return Err(Problem::Rename);
        };
        let was_hidden = new.is_empty() && !self.hidden_commands.insert(old.to_ascii_lowercase());
        match renames.find(old.as_bytes()) {
            Some(command) => renames
                .rename(command, new)
                .then_some(())
                .ok_or(Problem::NameTaken),
            None if is_foreign_command(&old.to_ascii_lowercase())
                && Command::find(old.as_bytes()).is_none() =>
            {
                self.loaded.ignored.insert("rename-command".into());
                Ok(())
            }
            None if was_hidden => Ok(()),
            None => Err(Problem::Rename),
        }
    }

    fn ignore_or_refuse(&mut self, word: &str, values: &[String]) -> Result<(), Problem> {
        let name = leading_name(word);
        self.refusals.retain(|(earlier, ..)| *earlier != name);
        match foreign::judge(&name, values) {
            // Modules add up, so no later line takes one back.
            Verdict::Refused(Refusal { reason, .. }) if name == "loadmodule" => {
                Err(Problem::Refused { name, reason })
            }
            Verdict::Refused(refusal) if name.eq_ignore_ascii_case(word) => {
                self.refusals.push((name, refusal, self.location.clone()));
                Ok(())
            }
            Verdict::Ignored if name.eq_ignore_ascii_case(word) => {
                self.loaded.ignored.insert(name);
                Ok(())
            }
            _ => Err(Problem::Unknown {
                nearest: foreign::nearest_name(&name),
                // One more character shows what is wrong, and stops short of a value.
                name: word.chars().take(name.len() + 1).collect(),
            }),
        }
    }

    /// As in Redis, a relative path starts at `dir`, and a wildcard need not match anything.
    fn include(&mut self, target: &str) -> Result<(), ConfigError> {
        let dir = &self.loaded.config.dir;
        if !target.contains(['*', '?', '[']) {
            return self.apply_file(&dir.join(target));
        }
        let pattern = PathBuf::from(Pattern::escape(&dir.to_string_lossy())).join(target);
        let paths = glob::glob(&pattern.to_string_lossy());
        for path in paths.map_err(|error| Problem::Wildcard(target.into(), error.msg))? {
            let path = path.map_err(|e| Problem::Unreadable(e.path().into(), e.into()))?;
            // As in a shell. The library's option for this panics on a name that is not UTF-8.
            if !is_hidden(&path) || is_hidden(&pattern) {
                self.apply_file(&path)?;
            }
        }
        Ok(())
    }

    /// Reads a file within the limits, and counts it as open.
    fn enter(&mut self, path: &Path) -> Result<Vec<u8>, Problem> {
        let unreadable = |cause| Problem::Unreadable(path.into(), cause);
        if self.is_rereading && !fs::metadata(path).map_err(unreadable)?.is_file() {
            return Err(Problem::Irregular(path.into()));
        }
        let file = File::open(path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        let identity = (metadata.dev(), metadata.ino());
        if self.open_files.contains(&identity) {
            return Err(Problem::Cycle(path.into()));
        }
        if self.open_files.len() == MAX_INCLUDE_DEPTH {
            return Err(Problem::TooDeep(path.into()));
        }
        if self.files_read == MAX_FILES {
            return Err(Problem::TooMany(path.into()));
        }
        // A pipe has no size to check in advance.
        let mut file = file.take((MAX_TOTAL_BYTES - self.bytes_read) as u64 + 1);
        let mut contents = Vec::new();
        self.bytes_read += file.read_to_end(&mut contents).map_err(unreadable)?;
        if self.bytes_read > MAX_TOTAL_BYTES {
            return Err(Problem::TooLarge(path.into()));
        }
        self.files_read += 1;
        self.open_files.push(identity);
        Ok(contents)
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn only_value<'a>(name: &'static str, values: &'a [String]) -> Result<&'a str, Problem> {
    match values {
        [value] => Ok(value),
        [] => Err(Problem::NoValue(name)),
        _ => Err(Problem::ManyValues(name)),
    }
}

/// The part of a word that can be a name, in lower case. The rest may be a secret, as it is in
/// `requirepass=secret`.
fn leading_name(word: &str) -> String {
    let fits = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    let name = word.chars().take_while(fits).take(MAX_NAME_CHARS);
    name.map(|c| c.to_ascii_lowercase()).collect()
}
