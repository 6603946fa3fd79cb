//! Pairs each element with the waiting ones of the other side, and has it wait in its turn.

use std::{collections::VecDeque, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{IntervalJoin, Side};
use crate::{
    Result, Timestamp,
    state::{KeyedEngine, KeyedLogic, KeyedOutput, keyed::KeyState, logic::whole_millis},
    time::millis,
};

/// How long after its event time an element may meet a partner, in milliseconds. It differs by side.
#[derive(Clone, Copy)]
struct Reach {
    own: i64,
    other: i64,
}

#[derive(Serialize, Deserialize)]
struct Waiting<T> {
    /// The latest event time that a partner may have.
    until: i64,
    matched: bool,
    element: T,
}

/// One key's waiting elements. Each side is in the order of event time, and then of arrival.
#[derive(Serialize, Deserialize)]
struct Sides<L, R> {
    left: VecDeque<Waiting<L>>,
    right: VecDeque<Waiting<R>>,
}

impl<L, R> Default for Sides<L, R> {
    fn default() -> Self {
        Self {
            left: VecDeque::new(),
            right: VecDeque::new(),
        }
    }
}

impl<L, R> KeyState for Sides<L, R>
where
    L: Serialize + DeserializeOwned + Send + 'static,
    R: Serialize + DeserializeOwned + Send + 'static,
{
    const NAME: &'static str = "waiting";

    #[inline]
    fn due(&self) -> Option<Timestamp> {
        let left = self.left.front().map(|first| first.until);
        let right = self.right.front().map(|first| first.until);
        let earliest = left.into_iter().chain(right).min();
        earliest.map(Timestamp::from_millis)
    }

    #[inline]
    fn items(&self) -> usize {
        self.left.len() + self.right.len()
    }
}

/// Gives `emit` each pair of `element` with one of `others`, with the pair's event time, and adds it to
/// its `own` side. Says whether it has found a partner.
#[inline]
fn meet<T: Clone, U: Clone>(
    element: T,
    time: i64,
    reach: Reach,
    own: &mut VecDeque<Waiting<T>>,
    others: &mut VecDeque<Waiting<U>>,
    mut emit: impl FnMut(T, U, Timestamp),
) -> bool {
    let until = time + reach.own;
    let mut matched = false;
    let first = others.partition_point(|other| other.until < time);
    for other in others.range_mut(first..) {
        let other_time = other.until.saturating_sub(reach.other);
        if other_time > until {
            break;
        }
        other.matched = true;
        matched = true;
        let later = Timestamp::from_millis(time.max(other_time));
        emit(element.clone(), other.element.clone(), later);
    }
    // Most keys have one element of a side, and a queue would make room for four.
    if own.capacity() == 0 {
        own.reserve_exact(1);
    }
    let index = own.partition_point(|waiting| waiting.until <= until);
    let waiting = Waiting {
        until,
        matched,
        element,
    };
    own.insert(index, waiting);
    matched
}

/// Removes the elements that wait no longer than `time`. Gives `alone` those that have found no
/// partner, with their event times.
#[inline]
fn expire<T>(
    side: &mut VecDeque<Waiting<T>>,
    time: Timestamp,
    reach: i64,
    mut alone: impl FnMut(T, Timestamp),
) {
    while let Some(waiting) = side.pop_front_if(|first| first.until <= time.as_millis()) {
        if !waiting.matched {
            let own_time = waiting.until.saturating_sub(reach);
            alone(waiting.element, Timestamp::from_millis(own_time));
        }
    }
}

/// Makes the result for an element with no partner.
type Alone<L, R, O> = fn(Side<L, R>) -> O;

pub(super) struct Matching<L, R, O> {
    join: IntervalJoin<L, R>,
    left_reach: i64,
    right_reach: i64,
    pair: fn(L, R) -> O,
    /// Only an outer join has it.
    alone: Option<Alone<L, R, O>>,
}

impl<L, R, O> Matching<L, R, O> {
    pub(super) fn new(
        join: IntervalJoin<L, R>,
        pair: fn(L, R) -> O,
        alone: Option<Alone<L, R, O>>,
    ) -> Self {
        Self {
            left_reach: millis(join.after),
            right_reach: millis(join.before),
            join,
            pair,
            alone,
        }
    }
}

impl<K, L, R, O> KeyedLogic<K, Side<L, R>> for Matching<L, R, O>
where
    K: Serialize + DeserializeOwned,
    L: Clone + Serialize + DeserializeOwned + Send + 'static,
    R: Clone + Serialize + DeserializeOwned + Send + 'static,
{
    type Output = O;

    fn start(&mut self, engine: &mut KeyedEngine<K>) -> Result<()> {
        let before = whole_millis("a join's bound", self.join.before)?;
        let after = whole_millis("a join's bound", self.join.after)?;
        let mut kind = "inner";
        let mut result_age = Duration::ZERO;
        if self.alone.is_some() {
            kind = "outer";
            result_age = self.join.before.max(self.join.after);
        }
        // These words are stored, and a restore compares them.
        engine.define(format!(
            "an {kind} join from {before} ms before to {after} ms after"
        ))?;
        engine.keep_decoded::<Sides<L, R>>(self.join.lateness, result_age);
        self.join.rejects.start(engine.name());
        Ok(())
    }

    fn outputs(&self) -> Vec<&str> {
        self.join.rejects.outputs()
    }

    #[inline]
    fn process(
        &mut self,
        engine: &mut KeyedEngine<K>,
        key: &K,
        element: Side<L, R>,
        timestamp: Option<Timestamp>,
        output: &mut dyn KeyedOutput<O>,
    ) -> Result<()> {
        let (what, own, other) = match element {
            Side::Left(_) => ("a left element", self.left_reach, self.right_reach),
            Side::Right(_) => ("a right element", self.right_reach, self.left_reach),
        };
        let until = timestamp.and_then(|time| time.as_millis().checked_add(own));
        let (Some(time), Some(until)) = (timestamp, until) else {
            return self.join.rejects.bad(what, element, timestamp, output);
        };
        let reach = Reach { own, other };
        let mut late = None;
        engine.update(key, |sides: &mut Sides<L, R>, closed| {
            if let Some(closed) = closed
                && time <= closed
            {
                late = Some((element, closed));
                return None;
            }
            let Sides { left, right } = sides;
            let time = time.as_millis();
            let mut emit = |left, right, time| output.emit((self.pair)(left, right), Some(time));
            let is_matched = match element {
                Side::Left(element) => meet(element, time, reach, left, right, emit),
                Side::Right(element) => {
                    let emit = |right, left, time| emit(left, right, time);
                    meet(element, time, reach, right, left, emit)
                }
            };
            // If its end gives no result, it can go whenever the key's timer next fires. An element
            // that stays too long meets nobody, since all that could be its partners are late.
            let may_give_result = self.alone.is_some() && !is_matched;
            may_give_result.then_some(Timestamp::from_millis(until))
        })?;
        match late {
            Some((element, closed)) => self.join.rejects.late(what, element, time, closed, output),
            None => Ok(()),
        }
    }

    #[inline]
    fn fire(
        &mut self,
        engine: &mut KeyedEngine<K>,
        output: &mut dyn KeyedOutput<O>,
    ) -> Result<bool> {
        engine.fire_decoded(|_, time, sides: &mut Sides<L, R>| {
            let mut emit = |element, time| {
                if let Some(alone) = self.alone {
                    output.emit(alone(element), Some(time));
                }
            };
            expire(&mut sides.left, time, self.left_reach, |left, time| {
                emit(Side::Left(left), time)
            });
            expire(&mut sides.right, time, self.right_reach, |right, time| {
                emit(Side::Right(right), time)
            });
            Ok(())
        })
    }
}
