//! Aligned reading, backpressured writing and checkpoints for stream connectors.
