//! The bytes that one connection should receive, with the freedom that Redis leaves.

/// Bytes shown on each side of a difference.
const CONTEXT_BYTES: usize = 120;

#[derive(Default)]
pub struct Transcript {
    pieces: Vec<Piece>,
    total_bytes: usize,
}

/// The choices come in any order, and the n-th to come is followed by the n-th suffix.
struct Piece {
    choices: Vec<Vec<u8>>,
    suffixes: Vec<Vec<u8>>,
}

impl Transcript {
    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    pub fn exactly(&mut self, bytes: impl Into<Vec<u8>>) {
        self.in_any_order(vec![bytes.into()], Vec::new());
    }

    /// No choice may be the start of another, which holds for whole RESP values.
    pub fn in_any_order(&mut self, choices: Vec<Vec<u8>>, suffixes: Vec<Vec<u8>>) {
        self.total_bytes += choices.iter().chain(&suffixes).map(Vec::len).sum::<usize>();
        self.pieces.push(Piece { choices, suffixes });
    }

    pub fn append(&mut self, later: Self) {
        self.total_bytes += later.total_bytes;
        self.pieces.extend(later.pieces);
    }

    /// Checks that `output` is this transcript, or else the start of it if it `may_be_cut`.
    pub fn check(&self, output: &[u8], may_be_cut: bool) -> Result<(), String> {
        let expected = self.ordered_like(output);
        if expected == output || may_be_cut && expected.starts_with(output) {
            return Ok(());
        }
        let same = output.iter().zip(&expected).take_while(|(a, b)| a == b);
        let at = same.count();
        let after = |bytes: &[u8]| {
            let end = bytes.len().min(at + CONTEXT_BYTES);
            bytes[at..end].escape_ascii().to_string()
        };
        Err(format!(
            "differs at byte {at}\n   after: {}\nexpected: {}\nreceived: {}",
            output[at.saturating_sub(CONTEXT_BYTES)..at].escape_ascii(),
            after(&expected),
            after(output),
        ))
    }

    fn ordered_like(&self, output: &[u8]) -> Vec<u8> {
        let mut expected = Vec::with_capacity(self.total_bytes);
        for piece in &self.pieces {
            let mut choices: Vec<_> = piece.choices.iter().collect();
            let mut suffixes = piece.suffixes.iter();
            while !choices.is_empty() {
                let rest = output.get(expected.len()..).unwrap_or_default();
                let fits = |choice: &&Vec<u8>| rest.starts_with(choice) || choice.starts_with(rest);
                let next = choices.iter().position(fits).unwrap_or(0);
                expected.extend_from_slice(choices.swap_remove(next));
                expected.extend(suffixes.next().into_iter().flatten());
            }
        }
        expected
    }
}
