//! Inline requests: words on a line, with Redis's quoting, as typed into telnet.

use super::{Protocol, ProtocolError, Writer};

/// Encodes a line's words as an array, so that all later code sees one form of request.
pub fn transcode_inline(line: &[u8]) -> Result<Vec<u8>, ProtocolError> {
    let words = split_words(line).ok_or(ProtocolError::UnbalancedQuotes)?;
    let mut request = Vec::new();
    let mut writer = Writer::new(&mut request, Protocol::Resp2);
    writer.array(words.len());
    for word in &words {
        writer.bulk(word);
    }
    Ok(request)
}

/// Gives `None` if a quote is left open, or is closed in the middle of a word.
pub fn split_words(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    while let Some(start) = line.iter().position(|&byte| !is_space(byte)) {
        line = &line[start..];
        // A vertical tab or a form feed can precede a word, but does not end one.
        let bare = line.iter().take_while(|byte| !b" \t\r\n\"'".contains(byte));
        let mut word: Vec<u8> = bare.copied().collect();
        line = &line[word.len()..];
        if let [quote @ (b'"' | b'\''), quoted @ ..] = line {
            line = unquote(*quote, quoted, &mut word)?;
            if line.first().is_some_and(|&byte| !is_space(byte)) {
                return None;
            }
        }
        words.push(word);
    }
    Some(words)
}

/// Appends the text up to the closing quote to `word`, and returns what follows that quote.
fn unquote<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let (byte, rest) = match (quote, text) {
            (b'"', [b'\\', escape @ ..]) => unescape(escape)?,
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) if *byte == quote => return Some(rest),
            (_, [byte, rest @ ..]) => (*byte, rest),
            (_, []) => return None,
        };
        word.push(byte);
        text = rest;
    }
}

fn unescape(escape: &[u8]) -> Option<(u8, &[u8])> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16);
    if let [b'x', high, low, rest @ ..] = escape
        && let (Some(high), Some(low)) = (hex(high), hex(low))
    {
        return Some(((high * 16 + low) as u8, rest));
    }
    let (letter, rest) = escape.split_first()?;
    let byte = match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => *other,
    };
    Some((byte, rest))
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}
