//! Copies of a job that share a stream, with their leases in an emulator of DynamoDB.

mod cost;
mod group;
mod kcl;
mod members;
mod refusals;
mod soak;
mod throttling;
