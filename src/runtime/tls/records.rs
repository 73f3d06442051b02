//! Cuts a vectored write into the contents of full records.

use std::io::IoSlice;

/// The most plaintext that a record holds.
pub const RECORD_BYTES: usize = 16 << 10;

pub struct Records<'a> {
    head: &'a [u8],
    rest: &'a [IoSlice<'a>],
}

impl<'a> Records<'a> {
    pub fn new(slices: &'a [IoSlice<'a>], mut skipped_bytes: usize) -> Self {
        let mut records = Self {
            head: &[],
            rest: slices,
        };
        while let length @ 1.. = records.take(skipped_bytes).len() {
            skipped_bytes -= length;
        }
        records
    }

    /// The next record's contents, which are empty at the end. They are copied, to `gathered`,
    /// only if they span slices.
    pub fn next<'b>(&mut self, gathered: &'b mut Vec<u8>) -> &'b [u8]
    where
        'a: 'b,
    {
        let mut piece = self.take(RECORD_BYTES);
        if piece.len() == RECORD_BYTES || self.rest.is_empty() {
            return piece;
        }
        gathered.clear();
        while !piece.is_empty() {
            gathered.extend_from_slice(piece);
            piece = self.take(RECORD_BYTES - gathered.len());
        }
        gathered
    }

    fn take(&mut self, most_bytes: usize) -> &'a [u8] {
        while self.head.is_empty()
            && let Some(next) = self.rest.split_off_first()
        {
            self.head = next;
        }
        let taken;
        (taken, self.head) = self.head.split_at(most_bytes.min(self.head.len()));
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_records_but_the_last_are_full_however_the_slices_fall() {
        let lengths = [0, 1, RECORD_BYTES, 0, 7, 3 * RECORD_BYTES - 1, 100, 0];
        let pieces = lengths.map(|length| Vec::from_iter((0..length).map(|n| (n % 251) as u8)));
        let slices = pieces.each_ref().map(|piece| IoSlice::new(piece));
        let whole = pieces.concat();
        for skipped_bytes in [0, 1, 2, RECORD_BYTES + 8, whole.len()] {
            let (mut records, mut gathered) = (Records::new(&slices, skipped_bytes), Vec::new());
            for expected in whole[skipped_bytes..].chunks(RECORD_BYTES) {
                assert_eq!(records.next(&mut gathered), expected);
            }
            assert_eq!(records.next(&mut gathered), b"");
        }
    }
}
