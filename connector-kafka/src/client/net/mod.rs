//! Connections to brokers, with TLS and SASL.
//!
//! TLS is OpenSSL's on both paths, since rustls couldn't serve every cluster that works here. That
//! library refuses X.509 version 1 certificates and those that name their host only in the common
//! name, and it reads no encrypted keys, PKCS #12 stores or OpenSSL cipher lists.

mod connection;
mod line;
mod link;
mod network;
mod pipe;
mod sasl;
mod scram;
mod tls;
mod wake;

pub(crate) use connector_net::Address;
pub(crate) use line::{Fate, Unanswered};
pub(crate) use link::Link;
pub(crate) use network::Network;
pub(crate) use pipe::Pipe;
pub(crate) use sasl::Sasl;
pub(crate) use tls::Tls;

/// The most that a fetch asks for. Each reply costs calls and wake-ups, but a larger one than this
/// saves too little for its memory.
pub(crate) const LARGEST_REPLY: usize = 2 << 20;

#[cfg(test)]
mod tests;
