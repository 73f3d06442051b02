//! Reads a pattern that has an option: a glob, an empty class, and the option.
//!
//! An empty class matches nothing, so such a pattern has no other use.

use super::glob_syntax::{empty_classes, is_special};

const SEPARATOR: &[u8] = b"[]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatternOption {
    /// The subscribers to the pattern are a *queue group*: each message goes to one of them.
    Group,
    /// They are told which of the matching channels have a subscriber.
    Watch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadOption {
    NoGroupName,
    Several,
    TextAfterWatch,
    Reserved(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OptionPattern<'a> {
    pub glob: &'a [u8],
    pub option: PatternOption,
}

impl<'a> OptionPattern<'a> {
    /// Gives `None` for an ordinary pattern.
    pub fn parse(pattern: &'a [u8]) -> Result<Option<Self>, BadOption> {
        if memchr::memchr(b'[', pattern).is_none() {
            return Ok(None);
        }
        for start in empty_classes(pattern) {
            let text = &pattern[start + SEPARATOR.len()..];
            let letters = text.iter().take_while(|it| it.is_ascii_alphanumeric());
            let (word, rest) = text.split_at(letters.count());
            let option = match (word, rest) {
                (b"group", [b'=', _, ..]) => Ok(PatternOption::Group),
                (b"group", _) => Err(BadOption::NoGroupName),
                (b"watch", []) => Ok(PatternOption::Watch),
                (b"watch", _) => Err(BadOption::TextAfterWatch),
                (b"last", _) => Err(BadOption::Reserved("last")),
                (b"resume", _) => Err(BadOption::Reserved("resume")),
                _ => continue,
            };
            if memchr::memmem::find(rest, SEPARATOR).is_some() {
                return Err(BadOption::Several);
            }
            let (glob, option) = (&pattern[..start], option?);
            return Ok(Some(Self { glob, option }));
        }
        Ok(None)
    }

    /// Takes a pattern with a bad option, which only another node can have, for an ordinary one.
    pub fn of(pattern: &'a [u8]) -> Option<Self> {
        Self::parse(pattern).ok().flatten()
    }

    pub fn is_group(pattern: &[u8]) -> bool {
        OptionPattern::of(pattern).is_some_and(|it| it.option == PatternOption::Group)
    }

    pub fn is_watch(pattern: &[u8]) -> bool {
        OptionPattern::of(pattern).is_some_and(|it| it.option == PatternOption::Watch)
    }

    /// Whether the glob is simply the name of a channel.
    pub fn is_literal(&self) -> bool {
        !self.glob.iter().copied().any(is_special)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pattern: &str) -> Result<Option<(&[u8], PatternOption)>, BadOption> {
        let parsed = OptionPattern::parse(pattern.as_bytes())?;
        Ok(parsed.map(|it| (it.glob, it.option)))
    }

    #[test]
    fn the_option_follows_an_empty_class() {
        for glob in ["jobs.*", "", "[ab]", r"a\\", "a[]b", "*[[]"] {
            let expected = Some((glob.as_bytes(), PatternOption::Group));
            assert_eq!(parse(&format!("{glob}[]group=a=*")), Ok(expected));
        }
    }

    #[test]
    fn other_brackets_and_other_words_make_an_ordinary_pattern() {
        for pattern in [r"a\[]group=b", "[a[]group=b", "a[]", "a[]groups", "a[]Last"] {
            assert_eq!(parse(pattern), Ok(None), "{pattern}");
        }
    }

    #[test]
    fn a_malformed_option_is_refused() {
        for pattern in ["a[]group", "a[]group=", "a[]group:b"] {
            assert_eq!(parse(pattern), Err(BadOption::NoGroupName), "{pattern}");
        }
        assert_eq!(parse("a[]group=b[]watch"), Err(BadOption::Several));
        assert_eq!(parse("a[]watch=1"), Err(BadOption::TextAfterWatch));
        assert_eq!(parse("a[]resume=b"), Err(BadOption::Reserved("resume")));
    }
}
