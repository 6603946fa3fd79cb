//! A broken link and a restart, for the source and the sink.

use connector_testing::faults::Rig;

use crate::suite::Fixture;

connector_testing::fault_suite!(Rig<Fixture>);
