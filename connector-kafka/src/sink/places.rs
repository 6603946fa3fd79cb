//! Tells the base where the records that have receipts were stored, on either write path.

use std::collections::HashMap;

use connector_base::{
    TopicPartition,
    sink::{Placement, Placements},
};

use super::router::Group;

/// Where a broker has put the record with this `index` in its request.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    pub(super) index: usize,
    pub(super) partition: i32,
    /// It is negative if the broker didn't say.
    pub(super) offset: i64,
}

/// The topic of each record of a request whose placement is wanted.
pub(super) struct Destinations(HashMap<usize, String>);

impl Destinations {
    pub(super) fn new(groups: &[Group], placements: &Placements) -> Self {
        let mut topics = HashMap::new();
        if placements.is_empty() {
            return Self(topics);
        }
        for group in groups {
            for route in &group.routes {
                if placements.wants(route.index) {
                    topics.insert(route.index, group.topic.clone());
                }
            }
        }
        Self(topics)
    }

    pub(super) fn report(&self, places: Vec<Place>, placements: &mut Placements) {
        for place in places {
            let Some(topic) = self.0.get(&place.index) else {
                continue;
            };
            let partition = TopicPartition::new(topic.as_str(), place.partition.try_into().ok());
            let mut placement = Placement::new(partition);
            if place.offset >= 0 {
                placement = placement.with_offset(place.offset);
            }
            placements.set(place.index, || placement);
        }
    }
}
