//! Orders the pushes of one run that reaches a queue group and some other subscription.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::ids::ClientId;
use crate::pipeline::batch::Share;
use crate::routing::Target;

/// Adjacent messages of a run, for one member of a group or for all of them.
#[derive(Clone, Copy)]
pub struct Piece {
    pub target: Target,
    pub member: Option<ClientId>,
    pub share: Share,
}

#[derive(Default)]
pub struct Pieces {
    pieces: Vec<Piece>,
    /// The next message and the index of each piece that has any left.
    order: BinaryHeap<Reverse<(u32, usize)>>,
    /// Whoever gets a run through two subscriptions must still get its messages in order.
    pub are_interleaved: bool,
}

impl Pieces {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub fn add(&mut self, piece: Piece) {
        if self.is_empty() {
            self.pieces.clear();
        }
        (self.order).push(Reverse((piece.share.first, self.pieces.len())));
        self.pieces.push(piece);
    }

    /// Takes the earliest piece, or only its first message if they are interleaved.
    pub fn pop(&mut self, input: &[u8]) -> Option<Piece> {
        let Reverse((_, index)) = self.order.pop()?;
        let rest = &mut self.pieces[index];
        let messages = match self.are_interleaved {
            true => 1,
            false => rest.share.messages,
        };
        let share = rest.share.take_front(messages, input);
        if rest.share.messages > 0 {
            self.order.push(Reverse((rest.share.first, index)));
        }
        Some(Piece { share, ..*rest })
    }
}
