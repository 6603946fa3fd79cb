//! Printing a value as plain JSON, in which a union is just the value of its branch.

use base64::{Engine, prelude::BASE64_STANDARD};
use connector_base::Result;

use super::{
    binary::{Blocks, Input},
    logical::{Decimal, Temporal},
    types::{Avro, RecordType, Type},
};
use crate::{
    datum::{Datum, NonFinite},
    fault::in_field,
};

impl Avro {
    pub(super) fn print(
        &self,
        value_type: &Type,
        input: &mut Input<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match value_type {
            Type::Null => {
                input.empty_value()?;
                out.extend_from_slice(b"null");
            }
            Type::Boolean => serde_json::to_writer(out, &input.boolean()?)?,
            Type::Int(temporal) => print_integer(input.int()?.into(), *temporal, out)?,
            Type::Long(temporal) => print_integer(input.long()?, *temporal, out)?,
            Type::Float => Datum::Float(input.float()?).write_json(NonFinite::AsText, out)?,
            Type::Double => Datum::Double(input.double()?).write_json(NonFinite::AsText, out)?,
            Type::Bytes(decimal) => print_bytes(input.bytes()?, *decimal, out)?,
            Type::Fixed(fixed) => print_bytes(input.fixed(fixed.size)?, fixed.decimal, out)?,
            Type::String => serde_json::to_writer(out, input.string()?)?,
            Type::Enum(symbols) => serde_json::to_writer(out, input.choice(&symbols.symbols)?)?,
            Type::Union(branches) => self.print(self.get(*input.choice(branches)?), input, out)?,
            Type::Array(items) => {
                out.push(b'[');
                self.print_items(self.get(*items), false, input, out)?;
                out.push(b']');
            }
            Type::Map(values) => {
                out.push(b'{');
                self.print_items(self.get(*values), true, input, out)?;
                out.push(b'}');
            }
            Type::Record(record) => self.print_record(record, input, out)?,
        }
        Ok(())
    }

    fn print_items(
        &self,
        items: &Type,
        have_keys: bool,
        input: &mut Input<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        input.enter()?;
        let start = out.len();
        let mut blocks = Blocks::default();
        while blocks.has_next(input)? {
            if out.len() > start {
                out.push(b',');
            }
            if have_keys {
                serde_json::to_writer(&mut *out, input.string()?)?;
                out.push(b':');
            }
            self.print(items, input, out)?;
        }
        input.leave();
        Ok(())
    }

    fn print_record(
        &self,
        record: &RecordType,
        input: &mut Input<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        input.enter_record(record.fields.len())?;
        out.push(b'{');
        for (index, field) in record.fields.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            out.extend_from_slice(field.json_key.as_bytes());
            self.print(self.get(field.type_id), input, out)
                .map_err(|error| in_field(error, &field.name.own))?;
        }
        out.push(b'}');
        input.leave();
        Ok(())
    }
}

/// A time that no calendar has, such as the largest long for "never", stays a number.
fn print_integer(number: i64, temporal: Option<Temporal>, out: &mut Vec<u8>) -> Result<()> {
    match temporal.and_then(|temporal| temporal.to_text(number)) {
        Some(text) => serde_json::to_writer(out, &text)?,
        None => serde_json::to_writer(out, &number)?,
    }
    Ok(())
}

/// A decimal is a string, since most readers of JSON would round a number.
fn print_bytes(bytes: &[u8], decimal: Option<Decimal>, out: &mut Vec<u8>) -> Result<()> {
    let text = match decimal {
        Some(decimal) => decimal.to_text(bytes)?,
        None => BASE64_STANDARD.encode(bytes),
    };
    Ok(serde_json::to_writer(out, &text)?)
}
