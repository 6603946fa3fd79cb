//! Tests against a real broker, with Apache's clients on the other side.

mod acknowledging;
mod batching;
mod chunks;
mod copying;
mod deletion;
mod faults;
mod formats;
mod lag;
mod loss;
mod peer;
mod protection;
mod proxy;
mod raw;
mod read_policies;
mod reading;
mod resuming;
mod security;
mod sink;
mod source;
mod stand_in;
mod suite;
mod topic;
mod transactions;
mod write_policies;
