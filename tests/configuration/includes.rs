//! `include`: order, wildcards and limits.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use corecast::config::Config;
use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    /// The brackets would be a wildcard if `dir` were taken for part of a pattern.
    fn new() -> Self {
        Self(TempDir::with_prefix("conf[1]").unwrap())
    }

    fn write(&self, name: impl AsRef<Path>, contents: &str) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn load(&self, contents: &str) -> Result<Config, String> {
        let loaded = crate::load(format!("dir {:?}\n{contents}", self.0.path()));
        loaded.map(|loaded| loaded.config)
    }

    #[track_caller]
    fn assert_fails(&self, contents: &str, message: &str) {
        let error = self.load(contents).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_file_is_read_where_it_is_included() {
    let folder = Folder::new();
    folder.write("a.conf", "port 2\ndatabases 2");
    let config = folder
        .load("port 1\ninclude a.conf\nINCLUDE a.conf\ndatabases 3")
        .unwrap();
    assert_eq!((config.port, config.databases), (2, 3));
}

#[test]
fn a_wildcard_reads_visible_matches_in_order() {
    let folder = Folder::new();
    folder.write("b.conf", "port 2");
    folder.write("a.conf", "port 1\ndatabases 1");
    folder.write(".c.conf", "maxclients 3");
    folder.write(OsStr::from_bytes(b"caf\xe9.txt"), "nonsense");
    let config = folder.load("include *.conf\ninclude none/*.conf").unwrap();
    assert_eq!(
        (config.port, config.databases, config.maxclients),
        (2, 1, 1_000_000)
    );
    assert_eq!(folder.load("include .*.conf").unwrap().maxclients, 3);
}

#[test]
fn an_error_names_the_innermost_file() {
    let folder = Folder::new();
    folder.write("a.conf", "\n\nloadmodule a.so");
    folder.assert_fails("include a.conf", r#"/a.conf", line 3: loadmodule"#);
    folder.assert_fails("include b.conf", r#""test.conf", line 2: cannot read"#);
    folder.assert_fails("include [a.conf", r#"line 2: include "[a.conf": "#);
}

#[test]
fn a_cycle_is_refused_under_any_name() {
    let folder = Folder::new();
    folder.write("a.conf", "include b.conf");
    folder.write("b.conf", "include ./a.conf");
    folder.assert_fails("include a.conf", r#"a.conf" includes itself"#);
}

#[test]
fn depth_is_limited() {
    let folder = Folder::new();
    for number in 1..17 {
        folder.write(number.to_string(), &format!("include {}", number + 1));
    }
    folder.write("17", "port 17");
    assert_eq!(folder.load("include 2").unwrap().port, 17);
    folder.assert_fails("include 1", "more than 16 files deep");
}

#[test]
fn the_number_and_size_of_files_are_limited() {
    let folder = Folder::new();
    folder.write("empty", "");
    folder.write("half", &"#".repeat(8 << 20));
    assert!(folder.load(&"include empty\n".repeat(1024)).is_ok());
    folder.assert_fails(&"include empty\n".repeat(1025), "past 1024 files");
    assert!(folder.load(&"include half\n".repeat(2)).is_ok());
    folder.assert_fails(&"include half\n".repeat(3), "past 16 MiB");
}
