//! Each module of `src/` imports only from those before it in the crate's table of layers.

use std::fs;

/// The modules in the table on the crate's front page, lowest first.
fn layers() -> Vec<&'static str> {
    let rows = include_str!("../src/lib.rs").lines();
    let names = rows.filter_map(|row| row.strip_prefix("//! | [`")?.split('`').next());
    names.collect()
}

/// The top-level modules that a file names in code. `depth` is the number of modules around it.
fn imports(source: &str, depth: usize) -> Vec<String> {
    let code = source.lines().filter(|line| !line.trim().starts_with("//"));
    let to_root = "super::".repeat(depth);
    let mut names = Vec::new();
    for line in code {
        // An indented line may be in an inline module, from where `super` leads less far.
        let line = match line.starts_with(' ') {
            true => line.to_owned(),
            false => line.replace(&to_root, "crate::"),
        };
        for (start, prefix) in line.match_indices("crate::") {
            let mut words = line[start + prefix.len()..].split(|c: char| !c.is_alphanumeric());
            names.extend(words.next().map(str::to_owned));
        }
    }
    names
}

#[test]
fn no_module_imports_from_a_higher_layer() {
    let layers = layers();
    let rank = |name: &str| layers.iter().position(|layer| *layer == name);
    let mut checked_imports = 0;
    for path in glob::glob("src/**/*.rs").unwrap().map(Result::unwrap) {
        let module = path.with_extension("");
        let parts = module.iter().skip(1).map(|part| part.to_str().unwrap());
        let parts = Vec::from_iter(parts.filter(|&part| part != "mod"));
        if matches!(parts[..], ["lib" | "main"]) {
            continue;
        }
        let own = rank(parts[0]).unwrap_or_else(|| panic!("src/lib.rs has no row for {path:?}"));
        for name in imports(&fs::read_to_string(&path).unwrap(), parts.len()) {
            let is_lower = rank(&name).is_some_and(|other| other <= own);
            assert!(is_lower, "{path:?} imports `crate::{name}`");
            checked_imports += 1;
        }
    }
    assert!(checked_imports > 100, "{checked_imports}");
}

#[test]
fn every_way_to_name_a_module_is_seen() {
    let source = "use crate::engine::Engine;
use super::super::server::Server;
use super::sibling;
use crate::{ids, log};
// crate::runtime
    crate::log::start();";
    // A group has no single name, so it matches no layer and is refused.
    assert_eq!(imports(source, 2), ["engine", "server", "", "log"]);
}
