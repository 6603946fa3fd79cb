//! The direct read path: Fetch requests of our own, on Tokio sockets.
//!
//! librdkafka allocates, locks and queues for each record, and prefetches by its own rules. This
//! path asks only for the partitions that the base wants, each by its allowance, and decodes
//! records as views into their batch.
//!
//! A record's way: the `reader` puts its partition in line at a `broker`, `requests` asks for it, and
//! `replies` has [`log`](crate::log) check its batch and queue it. Then its `partition` fills the
//! base's fetch. `lookups` finds leaders, and `checks` finds lost records.
//!
//! # Connections
//!
//! A broker answers each connection in order, so there are three kinds:
//!
//! | Connection | Partitions | Wait |
//! |---|---|---|
//! | Backlog | Those that are behind, in the order in which they ran low, as many as one reply holds | None for new records; up to 5 s for tiered storage |
//! | Poll | All that are caught up | Until a record comes, at most the reader's longest wait |
//! | Latecomers | Those that caught up while the poll was out | Until a record comes, at most 5 ms |
//!
//! One more connection looks up leaders. On Linux, a socket's low-water mark keeps each packet of a
//! large reply from waking the reader.
//!
//! # Distant brokers
//!
//! The first request on each connection measures the round trip. A broker that is under 4 ms away
//! gets one backlog fetch at a time. A more distant one gets up to twelve, each on its own
//! connection. Several connections carry more than one that is pipelined, since the broker's send
//! buffer limits each.
//!
//! The bytes in flight start at one reply. They triple with each round of replies that take under 3
//! s, halve with each round of slower ones, and start again after a failure. They stop at three
//! quarters of the budget, or at what a link of 1 GiB/s needs. So a larger `buffer` reads faster over
//! a long link.
//!
//! A partition is in one fetch at a time. From a distant broker it therefore asks for about twice its
//! share, and for up to a third of all that may be in flight. It also asks early, when the records
//! that came beyond the reader's last request are nearly used up, so that the reply arrives before
//! the reader runs dry. An early fetch that fails for a passing reason is dropped without a warning,
//! and made again when the reader needs its records. Small fetches are spread over the round trip, so
//! that they don't take every connection.

mod assignment;
mod broker;
mod checks;
mod followers;
#[cfg(test)]
mod fuzz;
mod in_flight;
mod lookups;
mod partition;
mod read_ahead;
mod reader;
mod repeats;
mod replies;
mod requests;
mod sizing;
mod window;

pub(super) use reader::DirectReader;
