//! Lists the channels of one shard that a watch matches, a slice at a time.

use super::{Glob, NameHasher, OptionPattern, Routes};
use crate::ids::Kind;

/// One slice. Channels come in the order of their keys, which stay the same while they exist.
#[derive(Clone, Default)]
pub struct ChannelList {
    text: Vec<u8>,
    /// Where each name ends in the text.
    ends: Vec<usize>,
    /// The slice covers all keys below this one.
    pub next: u32,
}

impl ChannelList {
    pub const END: u32 = u32::MAX;
    /// About what a name takes in a slice's budget, or in a frame, besides its own bytes.
    pub const FRAMING_BYTES: usize = 16;

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [&0].into_iter().chain(&self.ends);
        (starts.zip(&self.ends)).map(|(&start, &end)| &self.text[start..end])
    }

    fn add(&mut self, name: &[u8]) {
        self.text.extend_from_slice(name);
        self.ends.push(self.text.len());
    }
}

impl Routes {
    /// Goes on at the key `first`, until what it has read and what that makes take about `budget_bytes`.
    pub fn list_channels(
        &self,
        watch: OptionPattern,
        hasher: &NameHasher,
        first: u32,
        mut budget_bytes: usize,
    ) -> ChannelList {
        let (table, mut list) = (self.table(Kind::Channel), ChannelList::default());
        list.next = ChannelList::END;
        if watch.is_literal() {
            let found = table.find(hasher.hash(watch.glob), watch.glob);
            found.inspect(|&key| list.add(table.name(key)));
            return list;
        }
        let glob = Glob::new(watch.glob);
        for (key, name, _) in table.iter_from(first) {
            if budget_bytes == 0 {
                list.next = key;
                break;
            }
            let mut bytes = ChannelList::FRAMING_BYTES + name.len();
            if glob.matches(name) {
                list.add(name);
                bytes += watch.glob.len();
            }
            budget_bytes = budget_bytes.saturating_sub(bytes);
        }
        list
    }
}
