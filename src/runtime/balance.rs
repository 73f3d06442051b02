//! Moves busy connections: apart when several threads share the work, and together when one does it.

use std::io;
use std::time::{Duration, Instant};

use super::core::Core;
use crate::server::Server;

/// Every core stands still during the moves, so what exceeds these is left for the next time.
const MOVING_TIME: Duration = Duration::from_millis(10);
const MOST_MOVES: usize = 256;
/// While one thread drives all cores, it fills them in order up to this many connections each.
/// Fewer cores in use mean fewer epolls and larger batches. So few can be spread in one go.
pub const PACKED_CLIENTS: usize = MOST_MOVES;

/// Core `n` is going to thread `n % threads`. No other thread may have a core.
pub fn rebalance(cores: &mut [Core], threads: usize, server: &Server) -> io::Result<()> {
    let _no_remote_messages = server.lock_out_link();
    // A subscription change that has arrived keeps its connection where the fence waits for it.
    for core in &mut *cores {
        let begun = core.engine.begin_poll();
        core.take_events(Duration::ZERO, false)?;
        core.engine.end_poll(begun);
    }
    let mut by_thread = vec![Vec::new(); threads];
    for (number, core) in cores.iter_mut().enumerate() {
        core.engine.probe();
        let busy = core.engine.busy_connections();
        by_thread[number % threads].extend(busy.map(|(load, client)| (load, (number, client))));
    }
    let deadline = Instant::now() + MOVING_TIME;
    if let [busy] = &by_thread[..] {
        let from_last = busy.iter().rev().take(MOST_MOVES);
        for &(_, (from, client)) in from_last {
            let has_room = |core: &Core| core.engine.connections() < PACKED_CLIENTS;
            if let Some(to) = cores[..from].iter().position(has_room) {
                Core::move_connection(cores, from, client, to, deadline);
            }
        }
    } else {
        spread(by_thread, |(from, client), to| {
            Core::move_connection(cores, from, client, to, deadline)
        });
    }
    Ok(())
}

/// `by_thread` has each thread's connections with their loads. `try_move` says whether one has moved.
fn spread<T: Copy>(mut by_thread: Vec<Vec<(u64, T)>>, mut try_move: impl FnMut(T, usize) -> bool) {
    by_thread
        .iter_mut()
        .for_each(|list| list.sort_unstable_by_key(|&(load, _)| load));
    let total = |list: &Vec<(u64, T)>| list.iter().map(|&(load, _)| load).sum::<u64>();
    let mut loads = Vec::from_iter(by_thread.iter().map(total));
    for _ in 0..MOST_MOVES {
        let by_load = || (0..loads.len()).map(|thread| (loads[thread], thread));
        let ((most, from), (least, to)) = by_load()
            .max()
            .zip(by_load().min())
            .expect("there is a thread");
        let gap = most - least;
        // A connection of half the gap closes it, and one of the whole gap only turns it round.
        let fitting = by_thread[from].partition_point(|&(load, _)| load <= gap / 3 * 2);
        if gap <= most / 5 || fitting == 0 {
            return;
        }
        let (load, connection) = by_thread[from].remove(fitting - 1);
        if try_move(connection, to) {
            loads[from] -= load;
            loads[to] += load;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The loads that move, each with its new thread.
    fn moves(by_thread: &[&[u64]]) -> Vec<(u64, usize)> {
        let by_thread = by_thread
            .iter()
            .map(|list| list.iter().map(|&load| (load, load)).collect());
        let mut moves = Vec::new();
        spread(by_thread.collect(), |load, to| {
            moves.push((load, to));
            true
        });
        moves
    }

    #[test]
    fn heavy_connections_are_spread() {
        assert_eq!(moves(&[&[90, 90, 90, 90], &[9]]), [(90, 1), (90, 1)]);
        assert_eq!(moves(&[&[], &[90, 90, 90], &[]]), [(90, 0), (90, 2)]);
    }

    #[test]
    fn nothing_moves_for_little_or_no_gain() {
        assert_eq!(moves(&[&[900], &[9]]), []);
        assert_eq!(moves(&[&[100, 5, 5], &[100]]), []);
    }
}
