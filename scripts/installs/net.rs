//! Reads a list of addresses, and makes a TLS client on the system's OpenSSL.

use connector_net::{Address, tls::TlsBuilder};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let servers = Address::parse_list("kafka-1, [::1]:19092", 9092)?;
    assert_eq!(servers[0].to_string(), "kafka-1:9092");
    assert_eq!(servers[1].host(), "::1");
    let _client = TlsBuilder::new()?.build();
    Ok(())
}
