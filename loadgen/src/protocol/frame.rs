//! Defines the frames, requests and errors that both protocols share, and splits their lines.

/// Ends every line and every payload, in both protocols.
pub const CRLF: &[u8] = b"\r\n";

/// Something that a server sends.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    /// The head of a delivery. Its payload and a CRLF follow, and are the caller's to read, so
    /// that no payload has to fit in a buffer.
    Delivery { payload_bytes: usize },
    /// The answer to a request.
    Answer,
    /// A liveness check, which calls for [`pong`](super::Protocol::pong).
    Ping,
    /// Information that calls for nothing.
    Notice,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("the server said: {0}")]
    Refused(String),
    #[error("the server sent something unexpected: {0}")]
    Unexpected(String),
}

impl ProtocolError {
    pub fn refused(text: &[u8]) -> Self {
        Self::Refused(truncated(text, 200))
    }

    pub fn unexpected(input: &[u8]) -> Self {
        Self::Unexpected(truncated(input, 40))
    }
}

fn truncated(bytes: &[u8], most: usize) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(most)]).into_owned()
}

/// A frame and its length, or `None` if more bytes are needed.
pub type Parsed = Result<Option<(Frame, usize)>, ProtocolError>;

/// Bytes to send, and how many [`Frame::Answer`]s they draw.
pub struct Request {
    pub bytes: Vec<u8>,
    pub answers: usize,
}

/// Splits off a line, which it returns without its CRLF.
pub fn split_line(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = memchr::memchr(b'\n', input)?;
    let line = &input[..end];
    Some((line.strip_suffix(b"\r").unwrap_or(line), &input[end + 1..]))
}

pub fn parse_length(digits: &[u8]) -> Option<usize> {
    let length: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    Some(length as usize)
}
