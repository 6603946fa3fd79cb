//! What DynamoDB does with a change. A test checks this model against an emulator.

use std::collections::BTreeMap;

use crate::lease::row::{Answer, Change, Holder, Lease, Write};

pub(in crate::lease) type Rows = BTreeMap<String, Lease>;

/// Carries out a write of `writer`'s, if its condition holds.
pub(in crate::lease) fn apply(rows: &mut Rows, writer: &Holder, write: &Write) -> Answer {
    let Some(row) = rows.get_mut(&write.shard) else {
        return Answer::Refused;
    };
    let is_owner = row.is_owned_by(&writer.id);
    match write.change.clone() {
        Change::Take {
            seen,
            counter,
            progress,
        } if row.counter == seen => {
            row.owner = Some(writer.id.clone());
            row.counter = counter;
            row.duration = Some(writer.duration);
            row.wanted_by = None;
            if let Some(progress) = progress {
                row.progress = progress;
            }
        }
        Change::Renew { counter, progress } if is_owner && row.counter < counter => {
            row.counter = counter;
            if let Some(progress) = progress {
                row.progress = progress;
            }
        }
        Change::Release { counter } if is_owner && row.counter < counter => {
            row.counter = counter;
            row.owner = None;
        }
        Change::Ask { owner } if row.is_owned_by(&owner) && row.wanted_by.is_none() => {
            row.wanted_by = Some(writer.id.clone());
        }
        Change::Withdraw if row.is_wanted_by(&writer.id) => row.wanted_by = None,
        _ => return Answer::Refused,
    }
    Answer::Done(row.clone())
}
