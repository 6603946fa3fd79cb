//! Chooses the leases that one member takes or asks for, so that all come to hold an equal number.
//!
//! There is no list of members. They are those whom the live leases and requests name, and each
//! one makes its own moves from the same table.

use std::collections::BTreeMap;

use fastrand::Rng;

/// The most moves in one round, which keeps them from crowding out renewals.
const MAX_MOVES: usize = 50;

/// How a lease that is ready to be read stands, as one member sees it.
#[derive(Debug, Clone, Copy)]
pub(super) enum Standing<'a> {
    /// It was released for this member, or still names it.
    Due,
    /// Nobody holds it. Once it is overdue, a member that has its share takes it too, since the one
    /// that is short may be gone.
    Free { is_overdue: bool },
    /// `owner` holds it, and may be asked for it.
    Held { owner: &'a str },
    /// It is on its way to the member `to`.
    Moving { from: Option<&'a str>, to: &'a str },
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Move {
    Take { shard: String },
    Ask { shard: String, owner: String },
}

#[derive(Default)]
struct Share<'a> {
    /// How many leases the member will hold once all moves are done.
    count: usize,
    /// Those that it can be asked for.
    settled: Vec<&'a str>,
}

/// The next moves of the member `me`, given each ready lease by its shard.
pub(super) fn moves<'a>(
    me: &'a str,
    leases: &[(&'a str, Standing<'a>)],
    random: &mut Rng,
) -> Vec<Move> {
    let mut shares: BTreeMap<&str, Share> = BTreeMap::new();
    let mut taken = Vec::new();
    let mut free = Vec::new();
    for &(shard, standing) in leases {
        match standing {
            Standing::Due | Standing::Free { is_overdue: true } => taken.push(shard),
            Standing::Free { is_overdue: false } => free.push(shard),
            Standing::Held { owner } => {
                let share = shares.entry(owner).or_default();
                share.count += 1;
                share.settled.push(shard);
            }
            Standing::Moving { from, to } => {
                shares.entry(to).or_default().count += 1;
                if let Some(from) = from {
                    shares.entry(from).or_default();
                }
            }
        }
    }
    let mut mine = taken.len() + shares.remove(me).map_or(0, |share| share.count);
    let fair = leases.len().div_ceil(shares.len() + 1);

    // Members that see the same free leases should try different ones.
    random.shuffle(&mut free);
    free.truncate(fair.saturating_sub(mine));
    mine += free.len();
    taken.extend(free);
    let take = |shard: &str| Move::Take {
        shard: shard.to_owned(),
    };
    let mut moves: Vec<Move> = taken.into_iter().take(MAX_MOVES).map(take).collect();

    // Members that ask at the same moment choose the same lease. Only one gets it, and so the owner
    // doesn't give away more than it should.
    while moves.len() < MAX_MOVES {
        let richest = shares
            .iter_mut()
            .filter(|(_, share)| share.count > mine + 1 && !share.settled.is_empty())
            .max_by_key(|(_, share)| share.count);
        let Some((owner, share)) = richest else {
            break;
        };
        moves.extend(share.settled.pop().map(|shard| Move::Ask {
            shard: shard.to_owned(),
            owner: (*owner).to_owned(),
        }));
        share.count -= 1;
        mine += 1;
    }
    moves
}
