//! No record in another node's row depends on what follows it, and its counts survive being written again.
#![no_main]

use corecast::record::{self, CountWriter, Record};
use corecast::resp::{self, Parsed, SizeLimits};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut row = data;
    while let Some(length) = take_frame(row).or_else(|| take_record(row)) {
        row = &row[length..];
    }
});

fn take_frame(row: &[u8]) -> Option<usize> {
    match resp::parse(row, 0, SizeLimits::NONE, &mut Vec::new()) {
        Ok(Parsed::Array { end }) => Some(end),
        _ => None,
    }
}

fn take_record(row: &[u8]) -> Option<usize> {
    let (found, length) = record::parse(row).ok()??;
    assert_eq!(record::parse(&row[..length - 1]), Ok(None));
    assert_eq!(record::parse(&row[..length]).unwrap().unwrap().0, found);
    if let Record::Shares(node, pattern, ranges) = &found
        && let Some(first) = ranges.get(..1)
    {
        let written = record::shares(*node, pattern, first);
        let expected = (Record::Shares(*node, pattern, first.into()), written.len());
        assert_eq!(record::parse(&written), Ok(Some(expected)));
    }
    if let Record::Changes(counts) | Record::Slice(counts) = found {
        for count in counts {
            let mut writer = CountWriter::for_changes();
            writer.add(count);
            let written = writer.finish();
            let expected = (Record::Changes(vec![count]), written.len());
            assert_eq!(record::parse(&written), Ok(Some(expected)));
        }
    }
    Some(length)
}
