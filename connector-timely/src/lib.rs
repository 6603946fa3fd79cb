//! Runs stream connectors on timely dataflow, across workers and processes.
