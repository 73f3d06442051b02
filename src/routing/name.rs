//! Names of channels and patterns: keeping and comparing the usual short ones cheaply.

/// `a == b`. Names of the usual lengths are compared as two overlapping words, without a call.
#[inline(always)]
pub fn same_name(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    a.len() == b.len()
        && match a.len() {
            4..8 => same_ends::<4>(a, b),
            8..16 => same_ends::<8>(a, b),
            16..=32 => same_ends::<16>(a, b),
            33..=64 => same_ends::<32>(a, b),
            _ => a == b,
        }
}

const INLINE_BYTES: usize = 22;

/// Short names stay inline, which saves a lookup one cache miss.
#[derive(Debug)]
pub enum Name {
    Inline(u8, [u8; INLINE_BYTES]),
    Boxed(Box<[u8]>),
}

impl Name {
    pub fn new(name: &[u8]) -> Self {
        let mut inline = [0; INLINE_BYTES];
        match inline.get_mut(..name.len()) {
            Some(used) => used.copy_from_slice(name),
            None => return Self::Boxed(name.into()),
        }
        Self::Inline(name.len() as u8, inline)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(length, bytes) => &bytes[..usize::from(*length)],
            Self::Boxed(bytes) => bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_in_any_byte_are_not_the_same() {
        for length in 0..70 {
            let name = vec![b'a'; length];
            assert!(same_name(&name, &name.clone()));
            assert!(!same_name(&name, &vec![b'a'; length + 1]));
            for position in 0..length {
                let mut other = name.clone();
                other[position] = b'b';
                assert!(!same_name(&name, &other), "{position} of {length}");
            }
        }
    }
}
