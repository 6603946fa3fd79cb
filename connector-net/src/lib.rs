//! What connectors that speak to a server themselves have in common.
//!
//! This crate is for a connector's author. A connector's users need nothing from it.
//!
//! | To | Start at | Cargo feature |
//! |---|---|---|
//! | Read `host:port` | [`Address`] | |
//! | Read a file of keys, certificates or tokens | [`read_credentials`] | |
//! | Share a token among connections, and renew it | [`TokenSource`] and [`TokenCache`] | |
//! | Get tokens from an OAuth 2.0 issuer | `oauth2::ClientCredentials` | `oauth2` |
//! | Speak TLS | `tls::TlsBuilder` | `tls` |
//!
//! This reads a list of servers as a user writes it, with a default port:
//!
//! ```
//! use connector_net::Address;
//!
//! let servers = Address::parse_list("kafka-1, [::1]:19092", 9092)?;
//! assert_eq!(servers[0].to_string(), "kafka-1:9092");
//! assert_eq!(servers[1].port(), 19092);
//! # Ok::<(), connector_net::AddressError>(())
//! ```

#[cfg(feature = "oauth2")]
pub mod oauth2;
#[cfg(feature = "tls")]
pub mod tls;

mod address;
mod credentials_file;
mod token;

pub use address::{Address, AddressError};
pub use credentials_file::read_credentials;
pub use token::{OAuthToken, TokenCache, TokenSource};
