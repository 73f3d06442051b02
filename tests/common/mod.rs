//! The tests' own RESP encoder, so that the broker's is never checked against itself.

pub fn bulk(contents: impl AsRef<[u8]>) -> Vec<u8> {
    let contents = contents.as_ref();
    let header = format!("${}\r\n", contents.len());
    [header.as_bytes(), contents, b"\r\n"].concat()
}

/// An array of bulk strings: a request, or a RESP2 message.
pub fn array(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words {
        bytes.extend_from_slice(&bulk(word));
    }
    bytes
}
