//! Checks real-time order from the clients' side, without the order of the broker's reads:
//! whatever was answered before another request was begun precedes it in every stream.

use std::io::BufRead;

use crate::rig::Client;

/// When a request's first byte was sent, and when the last of its reply was.
#[derive(Clone, Copy, Default)]
pub struct Interval {
    pub begun: Option<u64>,
    pub answered: Option<u64>,
}

/// Starts a payload or a PING's text, so that it can be traced to its request.
pub fn tag(client: Client, request: usize) -> String {
    format!("#{client}.{request};")
}

/// `intervals` is indexed by client and then by request.
pub fn check(output: &[u8], intervals: &[Vec<Interval>]) -> Result<(), String> {
    let mut begun_last = (None, (0, 0));
    for tag @ (client, request) in tags(output) {
        let Interval { begun, answered } = intervals[client][request];
        if answered.is_some() && answered < begun_last.0 {
            let later = begun_last.1;
            return Err(format!(
                "got request {tag:?} after {later:?}, which was begun after the former's answer"
            ));
        }
        begun_last = begun_last.max((begun, tag));
    }
    Ok(())
}

fn tags(mut output: &[u8]) -> impl Iterator<Item = (Client, usize)> {
    std::iter::from_fn(move || {
        output.skip_until(b'#').ok()?;
        let end = output.iter().position(|&byte| byte == b';')?;
        let (client, request) = str::from_utf8(&output[..end]).ok()?.split_once('.')?;
        Some((client.parse().ok()?, request.parse().ok()?))
    })
}
