//! Reads the text of INFO and of CLIENT LIST.

/// The value on INFO's line `name:value`.
#[track_caller]
pub fn field<'a>(info: &'a str, name: &str) -> &'a str {
    let mut lines = info.lines();
    let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_else(|| panic!("no {name} in {info}"))
}

#[track_caller]
pub fn figure(info: &str, name: &str) -> usize {
    field(info, name).parse().unwrap()
}

/// The number after `name=` in a list of such pairs.
#[track_caller]
pub fn part(pairs: &str, name: &str) -> usize {
    let mut words = pairs.split([' ', ',', '\n']);
    let value = words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    let value = value.unwrap_or_else(|| panic!("no {name} in {pairs}"));
    value.parse().unwrap()
}

/// Evictions by the budget, by an output limit, and for reading nothing.
#[track_caller]
pub fn evictions(info: &str) -> [usize; 3] {
    let counts = ["budget", "output_buffer_limit", "stall"]
        .map(|rule| figure(info, &format!("client_{rule}_disconnections")));
    assert_eq!(
        figure(info, "evicted_clients"),
        counts.iter().sum::<usize>()
    );
    counts
}
