//! Real servers, a behaviour suite, a simulator and faults for testing stream connectors.
