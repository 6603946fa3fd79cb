//! How a partition key chooses a shard.

use md5::{Digest, Md5};

/// The hash key that Kinesis derives from a partition key.
pub(crate) fn hash_key(partition_key: &str) -> u128 {
    u128::from_be_bytes(Md5::digest(partition_key).into())
}
