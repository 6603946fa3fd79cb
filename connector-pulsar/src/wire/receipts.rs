//! The broker's answers to the entries that a producer has in flight.

use std::sync::Mutex;

use connector_base::{Error, Result};
use tokio::sync::Notify;

use super::lock;
use crate::id::EntryId;

/// The producer is woken once for a whole flight, however many entries it has.
#[derive(Default)]
pub(super) struct Receipts {
    tally: Mutex<Tally>,
    decided: Notify,
}

#[derive(Default)]
struct Tally {
    /// The first sequence id of each entry, in rising order.
    sequences: Vec<u64>,
    /// A refusal may overtake the receipts of earlier entries, so each answer has its place.
    answers: Vec<Option<Result<EntryId>>>,
    /// How many entries, from the first on, are stored.
    stored: usize,
    /// Why no more answers will come.
    ended: Option<Error>,
}

impl Tally {
    /// Gives `None` while the oldest entry that isn't stored may still be.
    fn verdict(&self) -> Option<Result<()>> {
        match self.answers.get(self.stored) {
            None => Some(Ok(())),
            Some(Some(answer)) => Some(answer.clone().map(drop)),
            Some(None) => self.ended.clone().map(Err),
        }
    }
}

impl Receipts {
    /// Starts a flight of entries that begin at these sequence ids.
    pub fn expect(&self, sequences: Vec<u64>) {
        debug_assert!(sequences.is_sorted());
        let mut tally = lock(&self.tally);
        tally.answers = vec![None; sequences.len()];
        tally.sequences = sequences;
        tally.stored = 0;
    }

    /// Takes in where an entry is stored, or why it isn't.
    pub fn note(&self, sequence: u64, answer: Result<EntryId>) {
        let mut tally = lock(&self.tally);
        let index = match (tally.sequences.binary_search(&sequence), &answer) {
            (Ok(index), _) => index,
            // A receipt names a batch's first sequence id, and an error may name its last.
            (Err(next @ 1..), Err(_)) => next - 1,
            (Err(_), _) => return,
        };
        tally.answers[index].get_or_insert(answer);
        while matches!(tally.answers.get(tally.stored), Some(Some(Ok(_)))) {
            tally.stored += 1;
        }
        if tally.verdict().is_some() {
            self.decided.notify_one();
        }
    }

    /// Fails the entries that have no answer, and all later ones.
    pub fn end(&self, error: Error) {
        lock(&self.tally).ended = Some(error);
        self.decided.notify_one();
    }

    /// The ids of the flight's entries, from the first on, as far as they are stored.
    pub fn stored(&self) -> Vec<EntryId> {
        let tally = lock(&self.tally);
        let answers = tally.answers[..tally.stored].iter().flatten();
        answers.flatten().copied().collect()
    }

    /// Waits until the whole flight is stored, or gives the error of the first entry that isn't.
    pub async fn verdict(&self) -> Result<()> {
        loop {
            let verdict = lock(&self.tally).verdict();
            match verdict {
                Some(verdict) => return verdict,
                None => self.decided.notified().await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use connector_base::ErrorKind;
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_refusal_waits_for_the_receipts_that_it_overtook() {
        let receipts = Receipts::default();
        receipts.expect(vec![10, 13, 20]);
        receipts.note(19, Err(Error::new(ErrorKind::TooLarge, "no")));
        receipts.note(20, Ok(EntryId::new(1, 2)));
        assert!(receipts.verdict().now_or_never().is_none());
        receipts.note(10, Ok(EntryId::new(1, 0)));
        let error = receipts.verdict().now_or_never().unwrap().unwrap_err();
        assert_eq!(receipts.stored(), [EntryId::new(1, 0)]);
        assert_eq!(error.kind(), ErrorKind::TooLarge);
    }

    #[test]
    fn receipts_outlast_the_connection_and_stray_ones_count_for_nothing() {
        let receipts = Receipts::default();
        receipts.expect(vec![10, 13, 20]);
        for sequence in [9, 10, 14, 99] {
            receipts.note(sequence, Ok(EntryId::new(1, 0)));
        }
        receipts.end(Error::new(ErrorKind::Unavailable, "lost"));
        assert!(receipts.verdict().now_or_never().unwrap().is_err());
        assert_eq!(receipts.stored().len(), 1);
    }
}
