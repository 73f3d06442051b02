//! Builds a configuration from directives, in order, whether they come from files or from flags.
//!
//! It reads the files that it is told to, and touches nothing else.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::Config;
use super::error::{ConfigError, Problem};
use super::foreign::{self, Verdict};
use super::settings::Setting;
use crate::resp::split_words;

pub const MAX_INCLUDE_DEPTH: usize = 16;
/// This and the size count every reading of a file, so repeated includes cannot multiply the work.
pub const MAX_FILES: usize = 1024;
pub const MAX_TOTAL_BYTES: usize = 16 << 20;
/// Longer than any known name.
const MAX_NAME_CHARS: usize = 64;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    pub config: Config,
    /// The names of the directives that had no effect.
    pub ignored: BTreeSet<String>,
}

/// Reads the contents of a file, which errors call `name`. Only `include` opens anything.
pub fn parse(contents: &[u8], name: &Path) -> Result<Loaded, ConfigError> {
    let mut loader = Loader::default();
    loader.apply_contents(contents, name)?;
    Ok(loader.finish())
}

#[derive(Default)]
pub struct Loader {
    loaded: Loaded,
    /// The device and inode of each file being read, outermost first.
    open_files: Vec<(u64, u64)>,
    files_read: usize,
    bytes_read: usize,
}

impl Loader {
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
        match Setting::named(name) {
            Some(setting) => self.set(setting, values)?,
            None => self.ignore_or_refuse(name, values)?,
        }
        Ok(())
    }

    /// As in Redis, the last `dir` holds for all of these paths, wherever they were set.
    pub fn finish(mut self) -> Loaded {
        let config = &mut self.loaded.config;
        let paths = [
            &mut config.logfile,
            &mut config.pidfile,
            &mut config.unixsocket,
            &mut config.tls.cert_file,
            &mut config.tls.key_file,
            &mut config.tls.ca_cert_file,
        ];
        for path in paths.into_iter().flatten() {
            *path = config.dir.join(&path);
        }
        self.loaded
    }

    fn apply_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let contents = self.enter(path)?;
        self.apply_contents(&contents, path)?;
        self.open_files.pop();
        Ok(())
    }

    fn apply_contents(&mut self, contents: &[u8], path: &Path) -> Result<(), ConfigError> {
        let (text, ..) = encoding_rs::UTF_8.decode(contents);
        // A lone CR ends a line too, or a comment would hide all that follows it.
        let lines = text.lines().flat_map(|line| line.split('\r'));
        for (number, line) in (1..).zip(lines) {
            self.apply_line(line.trim())
                .map_err(|error| error.at(path, number))?;
        }
        Ok(())
    }

    fn apply_line(&mut self, line: &str) -> Result<(), ConfigError> {
        if line.starts_with('#') {
            return Ok(());
        }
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
        (setting.set)(&mut self.loaded.config, &value).map_err(|cause| Problem::Value {
            name,
            value,
            cause,
        })
    }

    fn ignore_or_refuse(&mut self, word: &str, values: &[String]) -> Result<(), Problem> {
        let name = leading_name(word);
        match foreign::judge(&name, values) {
            Verdict::Refused(reason) => Err(Problem::Refused { name, reason }),
            Verdict::Ignored if name.eq_ignore_ascii_case(word) => {
                self.loaded.ignored.insert(name);
                Ok(())
            }
            Verdict::Ignored | Verdict::Unknown => Err(Problem::Unknown {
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
