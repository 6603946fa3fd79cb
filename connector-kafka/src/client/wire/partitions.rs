//! Lists of partitions, which requests and replies group by topic.

use std::collections::HashMap;

use super::{Decoder, Encoder, Malformed};

/// Writes `entries` under their topics. `write` gives the fields of one.
pub(super) fn encode<T>(
    out: &mut Encoder,
    entries: &[T],
    topic_of: impl Fn(&T) -> &str,
    write: impl Fn(&mut Encoder, &T),
) {
    // A broker may keep only one of two lists for the same topic.
    let mut sorted: Vec<&T> = entries.iter().collect();
    sorted.sort_by_key(|entry| topic_of(entry));
    let topics = sorted.chunk_by(|a, b| topic_of(a) == topic_of(b));
    out.count(topics.clone().count());
    for partitions in topics {
        out.string(topic_of(partitions[0]));
        out.count(partitions.len());
        for entry in partitions {
            write(out, entry);
        }
        out.tags();
    }
}

/// Reads an answer for each of the distinct partitions `asked`, and gives them in that order.
/// `read` takes the fields that follow a partition's number.
pub(super) fn decode<'a, T>(
    input: &mut Decoder<'_>,
    asked: impl Iterator<Item = (&'a str, i32)>,
    read: impl Fn(&mut Decoder<'_>) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    let places: HashMap<_, _> = asked.zip(0..).collect();
    let mut answers: Vec<Option<T>> = places.iter().map(|_| None).collect();
    for _ in 0..input.count_up_to(places.len())? {
        let topic = input.string()?;
        for _ in 0..input.count_up_to(places.len())? {
            let place: Option<&usize> = places.get(&(topic, input.i32()?));
            let answer = place.and_then(|&place| answers.get_mut(place));
            let answer = answer.ok_or(Malformed("it has a partition that wasn't asked for"))?;
            *answer = Some(read(input)?);
            input.tags()?;
        }
        input.tags()?;
    }
    let answers: Option<Vec<T>> = answers.into_iter().collect();
    answers.ok_or(LEFT_OUT)
}

pub(super) const LEFT_OUT: Malformed = Malformed("it leaves out a partition that was asked for");

/// Reads a topic's name that will be copied for each of its partitions, and so must be short.
pub(super) fn topic_name<'a>(input: &mut Decoder<'a>) -> Result<&'a str, Malformed> {
    const LONGEST: usize = 255;
    let name = input.string()?;
    if name.len() > LONGEST {
        return Err(Malformed("a topic's name is too long"));
    }
    Ok(name)
}
