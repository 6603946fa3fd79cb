//! How much one worker has in the dataflow, whose own queues have no bound. It does no I/O.

use std::collections::VecDeque;

/// A round ends at this part of the limit, so that reading goes on while earlier ones drain.
const ROUNDS_IN_FLIGHT: usize = 4;

#[derive(Debug)]
pub(crate) struct Flow {
    limit: usize,
    /// Each round that is still in the dataflow, with the bytes emitted in it.
    rounds: VecDeque<(u64, usize)>,
    bytes: usize,
}

impl Flow {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            rounds: VecDeque::new(),
            bytes: 0,
        }
    }

    pub(crate) fn has_room(&self) -> bool {
        self.bytes < self.limit
    }

    /// Counts a batch, and says whether to ask for the round's end. That is so once in each round.
    pub(crate) fn emit(&mut self, round: u64, bytes: usize) -> bool {
        self.bytes += bytes;
        let earlier = self.rounds.pop_back_if(|(last, _)| *last == round);
        let earlier = earlier.map_or(0, |(_, bytes)| bytes);
        self.rounds.push_back((round, earlier + bytes));
        let enough = self.limit.div_ceil(ROUNDS_IN_FLIGHT);
        earlier < enough && earlier + bytes >= enough
    }

    /// Takes in that every round before `oldest` has left the dataflow.
    pub(crate) fn release(&mut self, oldest: u64) {
        while let Some((_, bytes)) = self.rounds.pop_front_if(|(round, _)| *round < oldest) {
            self.bytes -= bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_worker_has_always_asked_for_an_end_or_has_an_older_round() {
        let mut flow = Flow::new(100);
        assert_eq!([20, 5, 80].map(|it| flow.emit(0, it)), [false, true, false]);
        flow.release(0);
        assert!(!flow.has_room());
        flow.release(1);
        assert!(flow.has_room());
        assert!(flow.emit(3, 500));
    }
}
