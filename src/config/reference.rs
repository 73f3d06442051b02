//! The tables as people read them: `--help`, and the check that docs/configuration.md has them.

use super::Config;
use super::settings::Setting;

const USAGE: &str = "\
Usage: corecast [FILE] [--name value ...]

FILE is written like redis.conf. Any of its directives can be a flag, and flags
come after it. A SIZE is a number of bytes, or has a unit: 64kb, 512mb, 1gb.
";

const OTHER_FLAGS: &str = "  --include PATH
        Reads another file, or all that match a wildcard.
  --user NAME RULE...
        Declares a user in Redis's ACL syntax.
  --rename-command COMMAND NAME
        Gives a command another name, or hides it if NAME is empty.
  --check-config
        Reports every error in the settings, users and certificates, and exits.
  --help, -h
        Prints this text.
  --version, -v
        Prints the version.
";

pub fn help() -> String {
    let defaults = Config::default();
    let paragraph = textwrap::Options::new(80)
        .initial_indent("        ")
        .subsequent_indent("        ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let mut text = format!("{}\n\n{USAGE}\n", env!("CARGO_PKG_DESCRIPTION"));
    for setting in Setting::all() {
        let help = match (setting.value.get)(&defaults).as_str() {
            "" => setting.help.into(),
            default => format!("{} Default: {default}", setting.help),
        };
        let help = textwrap::fill(&help, &paragraph);
        text += &format!("  --{} {}\n{help}\n", setting.name, setting.shape);
    }
    text + OTHER_FLAGS
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::foreign::{IGNORED, REFUSED};
    use crate::config::live::FACTS;

    const PAGE: &str = include_str!("../../docs/configuration.md");

    fn code<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
        let spell = |word| match word {
            "" => "empty".into(),
            word => format!("`{word}`"),
        };
        words.into_iter().map(spell).collect::<Vec<_>>().join(", ")
    }

    /// The rule above and the blank line below leave no room for a stale row.
    #[track_caller]
    fn assert_page_has_table<const N: usize>(rows: impl Iterator<Item = [String; N]>) {
        let rows: String = rows
            .map(|row| format!("| {} |\n", row.join(" | ")))
            .collect();
        let table = format!("|{}\n{rows}\n", "---|".repeat(N));
        assert!(PAGE.contains(&table), "the page should have:\n{table}");
    }

    #[test]
    fn the_page_has_every_setting() {
        assert_page_has_table(Setting::all().map(|setting| {
            [
                format!("`{} {}`", setting.name, setting.shape),
                code([(setting.value.get)(&Config::default()).as_str()]),
                if setting.is_live() { "yes" } else { "no" }.into(),
                setting.help.into(),
            ]
        }));
    }

    #[test]
    fn the_page_has_every_fact() {
        assert_page_has_table(
            FACTS
                .iter()
                .map(|&(name, value)| [code([name]), code([value])]),
        );
    }

    #[test]
    fn the_page_has_every_ignored_directive() {
        let rows = IGNORED.iter();
        assert_page_has_table(rows.map(|&(topic, names)| [topic.into(), code(names.split(' '))]));
    }

    #[test]
    fn the_page_has_every_refused_directive() {
        assert_page_has_table(REFUSED.iter().map(|refusal| {
            [
                code(refusal.names.iter().copied()),
                code(refusal.harmless.iter().copied()),
                refusal.needs.map_or("", |feature| feature.setting).into(),
                refusal.reason.into(),
            ]
        }));
    }
}
