//! The glob matcher and the pattern index, against a naive matcher and a plain scan.

#[path = "common/naive_glob.rs"]
mod naive_glob;

use std::collections::BTreeMap;

use corecast::ids::{CoreId, GroupId, Kind};
use corecast::routing::{Glob, NameHasher, PatternIndex, Routes, Target, Traffic};
use fastrand::Rng;

use naive_glob::naive_matches;

/// Up to `max_count` of the space-separated `pieces`, joined.
fn random_bytes(rng: &mut Rng, pieces: &[u8], max_count: usize) -> Vec<u8> {
    let pieces: Vec<_> = pieces.split(|&byte| byte == b' ').collect();
    let count = rng.usize(..=max_count);
    let chosen = (0..count).flat_map(|_| pieces[rng.usize(..pieces.len())]);
    chosen.copied().collect()
}

/// Checks the glob and an index of that one pattern.
#[track_caller]
fn assert_verdict(pattern: &[u8], text: &[u8], expected: bool) {
    let mut index = PatternIndex::default();
    index.get_or_insert_with(pattern, || ());
    let mut visits = 0;
    index.for_each_match(text, |()| visits += 1);
    assert_eq!(
        (Glob::new(pattern).matches(text), visits),
        (expected, u32::from(expected)),
        "{} against {}",
        pattern.escape_ascii(),
        text.escape_ascii()
    );
}

#[test]
fn corner_cases_match_as_in_redis() {
    type Texts = &'static [&'static [u8]];
    // A pattern, texts that it matches, and texts that it does not.
    let cases: &[(&[u8], Texts, Texts)] = &[
        (b"", &[b""], &[b"a"]),
        (b"*", &[b"a", b"\0"], &[b""]),
        (b"**", &[b"a"], &[b""]),
        (b"a*", &[b"a", b"ab"], &[b"", b"A", b"ba"]),
        (b"a*a", &[b"aa", b"aba"], &[b"a"]),
        (b"*ab*b", &[b"abb"], &[b"ab"]),
        (b"?", &[b"\xff"], &[b"", b"\xc3\xa9"]),
        (b"[", &[], &[b"[", b"a"]),
        (b"[^", &[b"a", b"^"], &[b"", b"ab"]),
        (b"[]", &[], &[b"]", b"[]"]),
        (b"[^]", &[b"a", b"]"], &[b""]),
        (b"[]a]", &[], &[b"a", b"]", b"a]"]),
        (b"[^]]", &[b"a]"], &[b"a"]),
        (b"[ab", &[b"a", b"b"], &[b"[ab"]),
        (b"[a*", &[b"a", b"*"], &[b"ab"]),
        (b"[c-a]", &[b"a", b"b", b"c"], &[b"d", b"-"]),
        (b"[a-]", &[b"]", b"_", b"a"], &[b"-"]),
        (b"[a-", &[b"a", b"-"], &[b"b"]),
        (b"[-a]", &[b"-", b"a"], &[b"A"]),
        (b"[a-c-e]", &[b"b", b"-", b"e"], &[b"d"]),
        (b"[!a]", &[b"!", b"a"], &[b"b"]),
        (b"[a-\xff]", &[b"\xff", b"\0", b"a"], &[b"b", b"\x80"]),
        (b"[^\x7f-\x80]", &[], &[b"\0", b"a", b"\xff"]),
        (br"[\]]", &[b"]"], &[br"\"]),
        (br"[\a-c]", &[b"a", b"-", b"c"], &[b"b"]),
        (br"[\", &[br"\"], &[b"["]),
        (br"a\", &[br"a\"], &[b"a"]),
        (br"a\*", &[b"a*"], &[b"ab", br"a\b"]),
        (br"\a", &[b"a"], &[br"\a"]),
        (b"{a,b}", &[b"{a,b}"], &[b"a"]),
    ];
    for &(pattern, matching, others) in cases {
        for (texts, expected) in [(matching, true), (others, false)] {
            for text in texts {
                assert_eq!(naive_matches(pattern, text), expected);
                assert_verdict(pattern, text, expected);
            }
        }
    }
}

#[test]
fn short_globs_agree_with_the_naive_matcher() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..5_000 {
        let pattern = random_bytes(&mut rng, b"a a b * * * ? [ [ ] ] ^ - \\ \xe9", 8);
        for _ in 0..8 {
            let text = random_bytes(&mut rng, b"a a a b ] ^ - \\ \0 \xe9", 5);
            assert_verdict(&pattern, &text, naive_matches(&pattern, &text));
        }
    }
}

#[test]
fn long_segments_agree_with_the_naive_matcher() {
    // Nearly all bytes suit nearly all atoms, so that many starts fail late.
    let mut rng = Rng::with_seed(2);
    let mut match_count = 0;
    for _ in 0..100 {
        let mut segment = || random_bytes(&mut rng, b"a a ? [a-c] [^b] \\a [b-\xe9]", 140);
        let pattern = [b"*", &*segment(), b"b*", &*segment(), b"*"].concat();
        let pieces = b"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa aaaaaaa b b \xe9";
        let text = random_bytes(&mut rng, pieces, 400);
        let expected = naive_matches(&pattern, &text);
        assert_verdict(&pattern, &text, expected);
        match_count += u32::from(expected);
    }
    assert!((20..80).contains(&match_count), "{match_count} matches");
}

#[test]
fn a_wide_segment_is_found_at_every_offset() {
    let glob = Glob::new(&[b"*x", &[b'?'; 64][..], b"y*z"].concat());
    for offset in 0..2_200 {
        let mut text = [&vec![b'x'; offset + 65][..], b"yz"].concat();
        assert!(glob.matches(&text), "offset {offset}");
        text[offset] = b'-';
        assert!(!glob.matches(&text), "offset {offset}");
    }
}

#[test]
fn patterns_that_defeat_backtracking_finish() {
    let miss = vec![b'a'; 16_000];
    let hit = [&miss[..], b"b"].concat();
    for (head, unit, count, tail) in [
        ("", "a*", 500, "b"),
        ("", "*?", 2_000, "b*"),
        ("*", "a", 1_000, "b*"),
        ("*", "[a-c]", 800, "b*"),
        ("*", "?", 4_000, "b*"),
        ("", "*", 100_000, "b"),
    ] {
        let pattern = [head, &unit.repeat(count), tail].concat();
        assert_verdict(pattern.as_bytes(), &miss, false);
        assert_verdict(pattern.as_bytes(), &hit, true);
    }
}

#[test]
fn index_agrees_with_a_plain_scan_as_patterns_come_and_go() {
    const PATTERN_PIECES: &[u8] =
        b"a a b ab : * * * ? [ab] [a] \\b aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
    const CHANNEL_PIECES: &[u8] = b"a a b ab : aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
    for seed in 0..6 {
        let mut rng = Rng::with_seed(seed);
        let mut index = PatternIndex::default();
        let mut model = BTreeMap::new();
        for step in 0..800 {
            let fresh = random_bytes(&mut rng, PATTERN_PIECES, 3 + seed as usize);
            let insert_percent = if step / 200 % 2 == 0 { 80 } else { 20 };
            if rng.u8(..100) < insert_percent {
                let value = *index.get_or_insert_with(&fresh, || step);
                assert_eq!(value, *model.entry(fresh).or_insert(step), "seed {seed}");
            } else {
                let known = model.keys().nth(rng.usize(..=model.len()));
                let gone = known.cloned().unwrap_or(fresh);
                assert_eq!(index.remove_if(&gone, |_| false), None, "seed {seed}");
                assert_eq!(
                    index.remove_if(&gone, |_| true),
                    model.remove(&gone),
                    "seed {seed}"
                );
            }
            assert_eq!(index.len(), model.len(), "seed {seed}");

            let channel = random_bytes(&mut rng, CHANNEL_PIECES, 6);
            let mut found = Vec::new();
            index.for_each_match(&channel, |&value| found.push(value));
            let scan = model
                .iter()
                .filter(|(pattern, _)| naive_matches(pattern, &channel));
            let mut expected: Vec<_> = scan.map(|(_, &value)| value).collect();
            found.sort_unstable();
            expected.sort_unstable();
            assert_eq!(found, expected, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_pattern_matches_once_however_often_its_key_occurs() {
    let mut index = PatternIndex::default();
    let mut keys = String::new();
    for count in 1..200 {
        keys += &format!("<{count}>");
        index.get_or_insert_with(format!("*<{count}>*").as_bytes(), || count);
        let mut found = Vec::new();
        index.for_each_match(keys.repeat(2).as_bytes(), |&value| found.push(value));
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(1..=count));
    }
}

#[test]
fn a_pattern_keeps_its_groups_as_its_audience_grows_and_shrinks() {
    let (mut routes, hash) = (Routes::default(), NameHasher::default().hash(b"a*"));
    let target = |core: u16| Target {
        core: CoreId(core),
        kind: Kind::Pattern,
        group: GroupId(u32::MAX - u32::from(core)),
    };
    let check = |routes: &mut Routes, cores: &[u16]| {
        let mut found = Vec::new();
        let visit = |target| found.push(target);
        let deliveries = routes.route(Kind::Channel, hash, b"ab", Traffic::default(), visit);
        let mut expected = Vec::from_iter(cores.iter().copied().map(target));
        expected.dedup();
        assert_eq!((found, deliveries.local), (expected, cores.len() as u64));
    };
    // An audience is large with many subscribers on one core, or with several cores.
    for cores in [[&[0; 300][..], &[1, 2, 3]], [&[1, 2, 3], &[0; 300]]].map(|parts| parts.concat())
    {
        for (index, &core) in cores.iter().enumerate() {
            routes.join(hash, b"a*", target(core));
            check(&mut routes, &cores[..=index]);
        }
        for (index, &core) in cores.iter().enumerate() {
            routes.leave(hash, b"a*", target(core));
            check(&mut routes, &cores[index + 1..]);
        }
        assert!(routes.is_empty());
    }
}

#[test]
fn deeply_nested_patterns_need_no_stack() {
    let nest_and_drop = || {
        let mut index = PatternIndex::default();
        for depth in 1..=600 {
            index.get_or_insert_with(&[&b"a?".repeat(depth)[..], b"*"].concat(), || ());
        }
        let mut visits = 0;
        index.for_each_match(&[b'a'; 1_200], |()| visits += 1);
        assert_eq!(visits, 600);
    };
    let small_stack = std::thread::Builder::new().stack_size(32 * 1024);
    small_stack.spawn(nest_and_drop).unwrap().join().unwrap();
}
