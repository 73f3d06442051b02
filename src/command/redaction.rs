//! A request as MONITOR and SLOWLOG show it: without passwords, and of bounded length.

use memchr::memmem;

use crate::catalog::{Command, CommandId};
use crate::resp::{self, SizeLimits};

const REDACTED: &[u8] = b"(redacted)";

#[derive(Clone, Copy)]
pub struct Limits {
    pub words: usize,
    pub word_bytes: usize,
}

pub fn shown_words(command: &Command, request: &[u8], limits: Limits) -> Vec<Vec<u8>> {
    let mut spans = Vec::new();
    resp::parse(request, 0, SizeLimits::NONE, &mut spans).expect("it has been parsed before");
    // Whatever follows these is hidden, since a mistake can put a password in any place.
    let open_words = match command.id {
        CommandId::Auth => 1,
        CommandId::Hello => 2,
        CommandId::ConfigSet => 3,
        _ => usize::MAX,
    };
    let name = command.parent().unwrap_or(command.name).as_bytes();
    let has_too_many = spans.len() > limits.words;
    let shown = spans.iter().take(limits.words - usize::from(has_too_many));
    let mut words = Vec::from_iter(shown.enumerate().map(|(index, span)| match index {
        _ if index >= open_words => REDACTED.into(),
        // The name from `rename-command` is a secret, and a publish that has run is relabelled.
        0 if !span.of(request).eq_ignore_ascii_case(name) => name.into(),
        _ => without_credentials(span.of(request), limits.word_bytes),
    }));
    if has_too_many {
        words.push(format!("... ({} more arguments)", spans.len() - words.len()).into());
    }
    words
}

/// The first bytes of a word that has `total_bytes`, and a note of how many are left out.
pub fn with_ellipsis(start: &[u8], total_bytes: usize) -> Vec<u8> {
    match total_bytes - start.len() {
        0 => start.into(),
        more => [start, format!("... ({more} more bytes)").as_bytes()].concat(),
    }
}

pub fn cut(word: &[u8], limit_bytes: usize) -> Vec<u8> {
    with_ellipsis(&word[..word.len().min(limit_bytes)], word.len())
}

/// Cuts a word, and hides the user and password of each URL in it.
fn without_credentials(word: &[u8], limit_bytes: usize) -> Vec<u8> {
    let (mut shown, mut done) = (Vec::new(), 0);
    for scheme_end in memmem::find_iter(&word[..word.len().min(limit_bytes)], "://") {
        let start = scheme_end + "://".len();
        // A password may have a slash, so the login is all up to the last `@` before the next URL.
        let url = word[start..].split(|byte| b"\" \r\n".contains(byte)).next();
        let url = url.unwrap_or_default();
        let url = &url[..memmem::find(url, b"://").unwrap_or(url.len())];
        if let Some(at) = memchr::memrchr(b'@', url) {
            shown.extend([&word[done..start], REDACTED].concat());
            done = start + at;
        }
    }
    shown.extend(cut(&word[done..], limit_bytes.saturating_sub(done)));
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_shows_a_part_of_a_urls_password() {
        let word = b"nats://u:Z@Z@a,tls://u:Z/Z@b/c http://e";
        let whole = b"nats://(redacted)@a,tls://(redacted)@b/c http://e";
        assert_eq!(without_credentials(word, word.len()), whole);
        for limit_bytes in 0..word.len() {
            assert!(!without_credentials(word, limit_bytes).contains(&b'Z'));
        }
    }
}
