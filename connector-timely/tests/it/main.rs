//! Jobs on several workers and processes.

mod checkpoints;
mod destinations;
mod event_time;
mod failures;
mod fewer_workers;
mod keyed;
mod keyed_formats;
mod protocol;
mod pulsar;
mod reading;
mod rolling;
mod seeking;
mod servers;
mod standby;
mod support;
mod window_count;
mod windows;
