//! Orders of events that the simulation meets rarely or never.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Grant, GroupReader, ListRequest, Note, Participant, Peers, RowsRead, StoredRow, Survey, Terms,
    note::{Cause, Rest},
};
use crate::{
    Result, SplitId, Timestamp,
    host::{Hold, Phase, SplitState},
    time::Level,
};

/// It hands out nothing, and keeps what it is told.
#[derive(Default)]
struct Reader {
    splits: Vec<SplitState>,
    peers: Hold,
}

impl GroupReader for Reader {
    fn start(&mut self, split: SplitState) -> Result<()> {
        self.splits.push(split);
        Ok(())
    }

    fn stop(&mut self, split: &SplitId) -> Result<Option<SplitState>> {
        let index = self.splits.iter().position(|state| state.id == *split);
        Ok(index.map(|index| self.splits.remove(index)))
    }

    fn take_finished(&mut self) -> Vec<SplitState> {
        Vec::new()
    }

    fn progress(&self) -> Result<Vec<(SplitState, bool)>> {
        let splits = self.splits.iter();
        Ok(splits.map(|split| (split.clone(), false)).collect())
    }

    fn hold(&self) -> Hold {
        Hold::Nothing
    }

    fn waits_for_peers(&self) -> bool {
        false
    }

    fn set_peers(&mut self, peers: Peers) {
        self.peers = peers.standing.hold;
    }

    fn end_input(&mut self) {
        unreachable!("the read has no stop");
    }
}

struct Member {
    participant: Participant,
    reader: Reader,
    now: Instant,
}

impl Member {
    fn open(rows: &[StoredRow], listed: &[SplitState]) -> Self {
        let terms = Terms {
            member: "own".into(),
            interval: Duration::from_secs(1),
            pace: Duration::from_millis(10),
            rewrite_after: None,
            listing_interval: None,
            drift: Some(Duration::ZERO),
            is_bounded: false,
            is_transactional: false,
        };
        let now = Instant::now();
        let mut member = Self {
            participant: Participant::new(terms, now),
            reader: Reader::default(),
            now,
        };
        member.read(rows);
        member.list(listed, &[]);
        member
    }

    fn advance(&mut self) {
        let reader = &mut self.reader;
        self.participant.advance(self.now, reader).unwrap();
    }

    fn read(&mut self, rows: &[StoredRow]) {
        self.participant.begin_read(self.now);
        let read = RowsRead {
            rows: rows.to_vec(),
            postponed: Vec::new(),
        };
        self.participant.take_rows(self.now, read);
        self.advance();
    }

    fn list(&mut self, listed: &[SplitState], retired: &[SplitId]) -> ListRequest {
        let request = self.participant.begin_listing();
        self.participant
            .take_listing(self.now, listed.to_vec(), retired, &mut self.reader)
            .unwrap();
        self.advance();
        request
    }

    fn assign(&mut self, split: &str) {
        let grant = Grant {
            number: 1,
            is_revoked: false,
        };
        let grants = [(split.to_owned(), grant)].into();
        let reader = &mut self.reader;
        self.participant.set_grants(grants, reader).unwrap();
        self.advance();
    }

    /// Where each split that is being read has started.
    fn starts(&self) -> Vec<u64> {
        let splits = self.reader.splits.iter();
        splits
            .map(|split| split.position.as_u64().unwrap())
            .collect()
    }
}

fn split(name: &str, position: u64) -> SplitState {
    SplitState {
        id: SplitId::new("source", name),
        phase: Phase::Open,
        details: "first".into(),
        position: position.into(),
        bound: None,
        parents: Vec::new(),
        watermark: Level::UNSET,
        moves: 0,
    }
}

fn level(millis: i64) -> Level {
    Some(Timestamp::from_millis(millis)).into()
}

fn row(name: &str, position: u64, watermark: i64) -> StoredRow {
    StoredRow {
        state: split(name, position),
        note: Some(Note::new("other".into(), level(watermark))),
        holder: None,
    }
}

#[test]
fn a_start_that_is_being_written_when_the_group_is_founded_stands() {
    let mut member = Member::open(&[], &[split("a", 40), split("b", 40)]);
    member.assign("a");
    member.read(&[]);
    let written = member.participant.cut(member.now, &member.reader).unwrap();
    assert_eq!(written.len(), 1);

    member.read(&[row("b", 40, 0)]);
    member.list(&[split("a", 0)], &[]);
    assert!(member.starts().is_empty());
    member.participant.stored(member.now);
    member.advance();
    assert_eq!(member.starts(), [40]);
}

#[test]
fn a_split_that_the_group_was_founded_without_starts_at_its_beginning() {
    let mut member = Member::open(&[], &[split("a", 40), split("b", 40)]);
    member.assign("b");
    member.read(&[row("a", 30, 0)]);
    assert!(member.starts().is_empty());
    let request = member.list(&[split("b", 0)], &[]);
    assert!(!request.is_first);
    assert_eq!(request.known.len(), 1);
    assert_eq!(member.starts(), [0]);
}

#[test]
fn a_member_that_finds_only_founding_rows_still_resolves_the_start_setting() {
    let mut founding = row("a", 30, 0);
    founding.note.as_mut().unwrap().is_founding = true;
    let listed = [split("a", 40), split("b", 40)];
    let mut member = Member::open(std::slice::from_ref(&founding), &listed);
    member.assign("b");
    member.read(&[founding]);
    let written = member.participant.cut(member.now, &member.reader).unwrap();
    assert_eq!(written[0].state.position, 40);
    assert!(written[0].note.is_founding);
}

#[test]
fn a_split_that_a_listing_replaces_ignores_its_old_row() {
    let rows = [row("a", 30, 5)];
    let mut member = Member::open(&rows, &[]);
    member.assign("a");
    member.read(&rows);
    assert_eq!(member.starts(), [30]);

    let mut replacement = split("a", 0);
    replacement.details = "second".into();
    let retired = [replacement.id.clone()];
    member.list(&[replacement], &retired);
    assert!(member.starts().is_empty());
    member.read(&rows);
    assert_eq!(member.starts(), [0]);
    assert_eq!(member.participant.begin_read(member.now).forget.len(), 1);
}

#[test]
fn a_split_whose_row_has_vanished_holds_until_a_listing_shows_that_it_has_too() {
    let mut member = Member::open(&[row("a", 1, 5), row("b", 1, 9)], &[]);
    member.read(&[row("b", 1, 9)]);
    member.list(&[], &[]);
    member.read(&[row("b", 1, 9)]);
    member.read(&[row("b", 1, 9)]);
    assert_eq!(member.reader.peers, Hold::At(level(5)));
    member.list(&[], &[]);
    assert_eq!(member.reader.peers, Hold::At(level(9)));
}

#[test]
fn a_row_with_no_note_holds_the_group_unless_another_consumer_is_moving_it() {
    let foreign = |position| StoredRow {
        note: None,
        ..row("a", position, 0)
    };
    let mut member = Member::open(&[foreign(1), row("b", 1, 9)], &[]);
    member.read(&[foreign(1), row("b", 1, 9)]);
    assert_eq!(member.reader.peers, Hold::At(Level::UNSET));
    member.read(&[foreign(2), row("b", 1, 9)]);
    assert_eq!(member.reader.peers, Hold::At(level(9)));
    member.read(&[row("a", 2, 5), row("b", 1, 9)]);
    assert_eq!(member.reader.peers, Hold::At(level(5)));
}

#[test]
fn an_idle_mark_counts_from_its_first_renewal_until_it_expires() {
    let idle = |beat| {
        let mut row = row("a", 1, 5);
        row.note.as_mut().unwrap().rest = Some(Rest {
            cause: Cause::Idle,
            beat,
            millis: 1000,
        });
        row
    };
    let mut member = Member::open(&[idle(1)], &[]);
    member.read(&[idle(1)]);
    assert_eq!(member.reader.peers, Hold::At(level(5)));
    member.read(&[idle(2)]);
    assert_eq!(member.reader.peers, Hold::Idle);

    // It expires even if no later read gets through.
    member.now += Duration::from_millis(999);
    member.advance();
    assert_eq!(member.reader.peers, Hold::Idle);
    member.now += Duration::from_millis(1);
    member.advance();
    assert_eq!(member.reader.peers, Hold::At(level(5)));
}

#[test]
fn the_row_of_a_new_split_is_made_without_waiting_for_the_interval() {
    let mut member = Member::open(&[row("a", 1, 5)], &[split("b", 0)]);
    member.now += Duration::from_millis(10);
    let Some(Survey::Read(request)) = member.participant.next_survey(member.now) else {
        panic!("no read is due");
    };
    assert_eq!(request.create.len(), 1);

    // An owner that makes no rows isn't asked again and again.
    member
        .participant
        .take_rows(member.now, RowsRead::default());
    member.advance();
    member.now += Duration::from_millis(900);
    assert!(member.participant.next_survey(member.now).is_none());
}
