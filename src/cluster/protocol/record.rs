//! The records that stand between the frames of a node's row.
//!
//! A record is a tag of 0x80 or more, its body's length in 4 bytes, little-endian, and that body.
//! A reader skips one whose tag it does not know, so a new kind needs no new version.

use serde::Serialize;

use super::{NodeId, Unreadable};
use crate::cluster::shares::MessageRange;
use crate::ids::Kind;
use crate::routing::{MAX_CHANNEL_BYTES, MAX_PATTERN_BYTES};

const HEAD_BYTES: usize = 5;
const MAX_BODY_BYTES: usize = 1 << 20;
/// A record becomes part of one batch, so a list of counts is cut once it is this long.
const LIST_BYTES: usize = 16 << 10;

const LEAST_TAG: u8 = 0x80;
const CHANGES: u8 = 0x80;
const BEGIN: u8 = 0x81;
const SLICE: u8 = 0x82;
const END: u8 = 0x83;
const LAPSE: u8 = 0x84;
const BRIDGED: u8 = 0x85;
const SHARES: u8 = 0x86;
/// Keeps a record of shares well below the limit.
const RANGES_PER_RECORD: usize = 4096;

/// A name, and the number of its subscribers on the row's node.
pub type Count<'a> = (Kind, &'a [u8], u64);

#[derive(Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Changes(Vec<Count<'a>>),
    /// A snapshot begins. Its slices and the changes up to its end give all of the node's counts.
    Begin,
    Slice(Vec<Count<'a>>),
    End,
    /// Changes are left out from here to the next snapshot.
    Lapse,
    /// The frames in the next so many bytes came from a bridged Redis, and must not go back to it.
    Bridged(usize),
    /// Of the messages that follow, these go to this node's members of the queue group with this pattern.
    Shares(NodeId, &'a [u8], Vec<MessageRange>),
    Unknown,
}

/// Gives the record at the start of `row` and its length, or `None` if it is incomplete.
pub fn parse(row: &[u8]) -> Result<Option<(Record<'_>, usize)>, Unreadable> {
    if row.first().is_some_and(|&tag| tag < LEAST_TAG) {
        return Err(Unreadable::Malformed);
    }
    let Some((&[tag, length @ ..], rest)) = row.split_first_chunk::<HEAD_BYTES>() else {
        return Ok(None);
    };
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_BODY_BYTES {
        return Err(Unreadable::Malformed);
    }
    let Some(body) = rest.get(..length) else {
        return Ok(None);
    };
    let record = match tag {
        CHANGES => Record::Changes(parse_counts(body)?),
        BEGIN => Record::Begin,
        SLICE => Record::Slice(parse_counts(body)?),
        END => Record::End,
        LAPSE => Record::Lapse,
        BRIDGED => Record::Bridged(postcard::from_bytes(body).map_err(|_| Unreadable::Malformed)?),
        SHARES => parse_shares(body).ok_or(Unreadable::Malformed)?,
        _ => Record::Unknown,
    };
    Ok(Some((record, HEAD_BYTES + length)))
}

fn parse_counts(mut body: &[u8]) -> Result<Vec<Count<'_>>, Unreadable> {
    let mut counts = Vec::new();
    while !body.is_empty() {
        let parsed = postcard::take_from_bytes::<(Kind, &[u8], u32)>(body);
        let ((kind, name, subscribers), rest) = parsed.map_err(|_| Unreadable::Malformed)?;
        let most_bytes = match kind {
            Kind::Pattern => MAX_PATTERN_BYTES,
            _ => MAX_CHANNEL_BYTES,
        };
        if name.len() > most_bytes {
            return Err(Unreadable::Malformed);
        }
        counts.push((kind, name, subscribers.into()));
        body = rest;
    }
    Ok(counts)
}

fn parse_shares(body: &[u8]) -> Option<Record<'_>> {
    let (node, pattern, ranges): (_, &[u8], Vec<MessageRange>) = postcard::from_bytes(body).ok()?;
    let is_sound = pattern.len() <= MAX_PATTERN_BYTES && ranges.iter().all(|range| range.1 > 0);
    is_sound.then_some(Record::Shares(node, pattern, ranges))
}

pub fn shares(node: NodeId, pattern: &[u8], ranges: &[MessageRange]) -> Vec<u8> {
    let mut records = Vec::new();
    for ranges in ranges.chunks(RANGES_PER_RECORD) {
        let start = records.len();
        records.extend(empty(SHARES));
        extend_last(&mut records, start, &(node, pattern, ranges));
    }
    records
}

pub const BEGIN_RECORD: [u8; HEAD_BYTES] = empty(BEGIN);
pub const END_RECORD: [u8; HEAD_BYTES] = empty(END);
pub const LAPSE_RECORD: [u8; HEAD_BYTES] = empty(LAPSE);

pub fn bridged(frame_bytes: usize) -> Vec<u8> {
    let mut record = empty(BRIDGED).into();
    extend_last(&mut record, 0, &frame_bytes);
    record
}

/// Adds a value to the body of the last record, which is at `start`.
fn extend_last(records: &mut Vec<u8>, start: usize, value: &impl Serialize) {
    let extended = postcard::to_extend(value, std::mem::take(records));
    *records = extended.expect("our types have no unknown lengths");
    let (head, body) = records[start..].split_at_mut(HEAD_BYTES);
    head[1..].copy_from_slice(&(body.len() as u32).to_le_bytes());
}

const fn empty(tag: u8) -> [u8; HEAD_BYTES] {
    [tag, 0, 0, 0, 0]
}

/// Writes counts as records of one kind.
pub struct CountWriter {
    tag: u8,
    records: Vec<u8>,
    /// Where the last record starts.
    start: usize,
}

impl CountWriter {
    pub fn for_changes() -> Self {
        Self::new(CHANGES)
    }

    pub fn for_slice() -> Self {
        Self::new(SLICE)
    }

    fn new(tag: u8) -> Self {
        let (records, start) = (Vec::new(), 0);
        Self {
            tag,
            records,
            start,
        }
    }

    pub fn add(&mut self, (kind, name, subscribers): Count) {
        if self.records.is_empty() || self.records.len() - self.start >= LIST_BYTES {
            self.start = self.records.len();
            self.records.extend(empty(self.tag));
        }
        let count = (kind, name, u32::try_from(subscribers).unwrap_or(u32::MAX));
        extend_last(&mut self.records, self.start, &count);
    }

    pub fn finish(self) -> Vec<u8> {
        self.records
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(counts: &[Count]) -> Vec<u8> {
        let mut writer = CountWriter::for_changes();
        counts.iter().for_each(|&count| writer.add(count));
        writer.finish()
    }

    /// A change here needs a new version.
    #[test]
    fn the_format_is_as_documented() {
        let counts: [Count; 3] = [
            (Kind::Channel, b"a", 300),
            (Kind::Pattern, b"b*", 0),
            (Kind::ShardChannel, b"", 1),
        ];
        let encoded = b"\x80\x0d\0\0\0\0\x01a\xac\x02\x01\x02b*\0\x02\0\x01";
        assert_eq!(changes(&counts), encoded);
        let record = Record::Changes(counts.into());
        assert_eq!(parse(encoded), Ok(Some((record, encoded.len()))));
        assert!((0..encoded.len()).all(|length| parse(&encoded[..length]) == Ok(None)));
        assert_eq!(bridged(300), b"\x85\x02\0\0\0\xac\x02");
        assert_eq!(parse(&bridged(300)), Ok(Some((Record::Bridged(300), 7))));
    }

    #[test]
    fn so_is_that_of_shares() {
        let (node, ranges) = (NodeId([7; 20]), [(0, 2), (300, 1)]);
        let encoded = [
            &b"\x86\x1c\0\0\0"[..],
            &[7; 20],
            b"\x01a\x02\0\x02\xac\x02\x01",
        ]
        .concat();
        assert_eq!(shares(node, b"a", &ranges), encoded);
        let record = Record::Shares(node, b"a", ranges.into());
        assert_eq!(parse(&encoded), Ok(Some((record, encoded.len()))));
        assert_eq!(
            parse(&shares(node, b"a", &[(1, 0)])),
            Err(Unreadable::Malformed)
        );
    }

    #[test]
    fn an_unknown_kind_is_skipped() {
        assert_eq!(parse(b"\xfe\x02\0\0\0hi*3"), Ok(Some((Record::Unknown, 7))));
    }

    #[test]
    fn a_long_list_is_cut_into_records() {
        let counts = vec![(Kind::Channel, &[7; MAX_CHANNEL_BYTES][..], 1); 20];
        let encoded = changes(&counts);
        let first = Record::Changes(counts[..1].into());
        assert_eq!(parse(&encoded), Ok(Some((first, encoded.len() / 20))));
    }

    #[test]
    fn what_no_node_writes_is_refused() {
        let long_pattern = changes(&[(Kind::Pattern, &[7; MAX_PATTERN_BYTES + 1], 1)]);
        let (huge, cut_count) = (b"\xfe\xff\xff\xff\xff", b"\x80\x02\0\0\0\0\x05");
        for row in [&b"+"[..], huge, cut_count, &long_pattern] {
            assert_eq!(parse(row), Err(Unreadable::Malformed));
        }
    }
}
