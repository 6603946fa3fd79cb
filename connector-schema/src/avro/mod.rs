//! Avro's binary encoding.
//!
//! A schema is parsed into `types`, once `references` has put the types that it refers to in it.
//! Four walks then read a body through `binary`, which holds every limit: `scan` only checks it,
//! `json` prints it, `deserializer` gives it to serde, and `resolve` rewrites it for another version
//! of the schema. `write` goes the other way. `logical` has the times and decimals.
//!
//! None of them builds a tree of what it reads, so no length that a value only claims is allocated.

mod binary;
mod deserializer;
mod json;
mod logical;
mod references;
mod resolve;
mod scan;
mod types;
mod write;

use connector_base::Result;
pub(crate) use references::inline_references;
pub(crate) use types::Avro;

use crate::{codec::Codec, datum::Datum};

impl Codec for Avro {
    fn check(&self, body: &[u8]) -> Result<()> {
        let mut input = binary::Input::new(body);
        self.skip(self.root(), &mut input)?;
        input.finish()
    }

    fn write_json(&self, body: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let mut input = binary::Input::new(body);
        self.print(self.root(), &mut input, out)?;
        input.finish()
    }

    fn write_body(&self, datum: &Datum<'_>, out: &mut Vec<u8>) -> Result<()> {
        write::write_value(self, datum, out)
    }
}
