//! Names that keep tests apart on a shared server.

/// `prefix`, a hyphen and twelve random lower-case letters and digits.
///
/// With a lower-case prefix, it is a valid topic, stream and bucket name. It doesn't depend on any
/// seed that the test has set.
pub fn unique_name(prefix: &str) -> String {
    let mut random = [0; 6];
    openssl::rand::rand_bytes(&mut random).expect("random bytes");
    format!("{prefix}-{}", hex(&random))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A short name that changes whenever `content` does.
pub(crate) fn fingerprint(content: &str) -> String {
    hex(&openssl::sha::sha256(content.as_bytes())[..8])
}
