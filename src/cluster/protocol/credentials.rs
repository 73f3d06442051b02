//! The format of NATS's credentials file. The client library does not offer its own parser.

/// Gives the JWT and the key's seed, each of which stands between two lines of dashes.
pub fn parse(text: &str) -> Option<[&str; 2]> {
    let is_rule = |line: &str| line.ends_with("---");
    let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.=".contains(&byte);
    let is_value = |line: &str| !line.is_empty() && line.bytes().all(is_letter);
    let mut lines = text.lines().map(str::trim);
    // The second search begins afresh, so that a remark between the two blocks is no value.
    let mut next_value = || {
        let (mut above, mut line) = (lines.next()?, lines.next()?);
        for below in lines.by_ref() {
            if is_rule(above) && is_value(line) && is_rule(below) {
                return Some(line);
            }
            (above, line) = (line, below);
        }
        None
    };
    Some([next_value()?, next_value()?])
}

#[cfg(test)]
mod tests {
    use super::*;

    const REMARK: &str = "\n**** IMPORTANT ****\nKeep it secret.\n\n";

    fn file(remark: &str) -> String {
        format!(
            "-----BEGIN NATS USER JWT-----\na.b-c\n------END NATS USER JWT------\n{remark}\
             -----BEGIN USER NKEY SEED-----\nSUA\n------END USER NKEY SEED------\n"
        )
    }

    #[test]
    fn a_file_is_read_whatever_its_remarks_and_however_it_was_saved() {
        for text in [REMARK, "", "secret\n", "****\n", "------\n"].map(file) {
            let saved = [
                text.replace('\n', "\r\n"),
                text.replace('\n', " \t\n  "),
                format!("\u{feff}{text}"),
                text.trim_end().into(),
                text,
            ];
            for text in saved {
                assert_eq!(parse(&text), Some(["a.b-c", "SUA"]), "{text:?}");
            }
        }
    }

    #[test]
    fn a_file_that_is_cut_short_is_refused() {
        let text = file(REMARK);
        for length in 0..text.rfind("------END").unwrap() {
            assert_eq!(parse(&text[..length]), None);
        }
    }
}
