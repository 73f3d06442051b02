//! Redis's glob language in the plainest code, to check the broker's matcher against.

/// Tracks which prefixes of `text` the pattern read so far can match.
pub fn naive_matches(mut pattern: &[u8], text: &[u8]) -> bool {
    if text.is_empty() {
        return pattern.is_empty();
    }
    let mut reachable = vec![false; text.len() + 1];
    reachable[0] = true;
    while let Some(&first) = pattern.split_off_first() {
        let (negated, ranges) = match first {
            b'*' => {
                (0..text.len()).for_each(|at| reachable[at + 1] |= reachable[at]);
                continue;
            }
            b'?' => (true, vec![]),
            b'[' => naive_class(&mut pattern),
            b'\\' => {
                let escaped = *pattern.split_off_first().unwrap_or(&first);
                (false, vec![[escaped; 2]])
            }
            _ => (false, vec![[first; 2]]),
        };
        for (at, &byte) in text.iter().enumerate().rev() {
            let spans = |ends: &[u8; 2]| {
                let [from, to] = ends.map(u8::cast_signed);
                (from.min(to)..=from.max(to)).contains(&byte.cast_signed())
            };
            reachable[at + 1] = reachable[at] && ranges.iter().any(spans) != negated;
        }
        reachable[0] = false;
    }
    reachable[text.len()]
}

/// Consumes a class after its `[`. Returns whether it is negated, and its ranges.
fn naive_class(pattern: &mut &[u8]) -> (bool, Vec<[u8; 2]>) {
    let negated = pattern.starts_with(b"^");
    *pattern = &pattern[usize::from(negated)..];
    let mut ranges = Vec::new();
    while let Some(&first) = pattern.split_off_first().filter(|&&byte| byte != b']') {
        let (range, consumed) = match **pattern {
            [escaped, ..] if first == b'\\' => ([escaped; 2], 1),
            [b'-', last, ..] => ([first, last], 2),
            _ => ([first; 2], 0),
        };
        ranges.push(range);
        *pattern = &pattern[consumed..];
    }
    (negated, ranges)
}
