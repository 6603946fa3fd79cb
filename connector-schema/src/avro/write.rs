//! Writing a datum as Avro, with no part of it changed or left out.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use connector_base::{Error, ErrorKind, Result};

use super::{
    binary::{write_bytes, write_count, write_long},
    logical::{Decimal, Temporal},
    types::{Avro, Field, RecordType, Type, TypeId},
};
use crate::{
    datum::Datum,
    fault::{MAX_DEPTH, bad, in_field, shown, too_deep},
};

/// A value is tried against each branch of a union, and nested unions could take time that doubles
/// with their depth. So there is a limit on the tries, for each part of the value and in all.
const TRIES_FOR_EACH_PART: usize = 256;
const SPARE_TRIES: usize = 1 << 16;

pub(super) fn write_value(schema: &Avro, datum: &Datum<'_>, out: &mut Vec<u8>) -> Result<()> {
    let mut writer = Writer::new(schema, out);
    writer.tries_left += datum.count() * TRIES_FOR_EACH_PART;
    writer.write(schema.root(), datum)
}

/// Writes what a record has for a `field` that it isn't given.
pub(super) fn write_absent(schema: &Avro, field: &Field, out: &mut Vec<u8>) -> Result<()> {
    Writer::new(schema, out).write_absent(field)
}

struct Writer<'a> {
    schema: &'a Avro,
    out: &'a mut Vec<u8>,
    depth: usize,
    tries_left: usize,
    /// Whether the datum is a default from the schema, in which each letter of a string is a byte.
    is_default: bool,
}

impl<'a> Writer<'a> {
    fn new(schema: &'a Avro, out: &'a mut Vec<u8>) -> Self {
        Self {
            schema,
            out,
            depth: 0,
            tries_left: SPARE_TRIES,
            is_default: false,
        }
    }

    fn write(&mut self, value_type: &Type, datum: &Datum<'_>) -> Result<()> {
        let misfit = || misfit(value_type, datum);
        match (value_type, datum) {
            (Type::Union(branches), _) => self.write_union(branches, datum)?,
            (_, Datum::Variant(_, value)) => self.write(value_type, value)?,
            (Type::Null, Datum::Null) => {}
            (Type::Boolean, Datum::Boolean(value)) => self.out.push(u8::from(*value)),
            (Type::Int(temporal), _) => {
                let number = integer(datum, *temporal).and_then(|wide| i32::try_from(wide).ok());
                write_long(number.ok_or_else(misfit)?.into(), self.out);
            }
            (Type::Long(temporal), _) => {
                write_long(integer(datum, *temporal).ok_or_else(misfit)?, self.out);
            }
            (Type::Float, _) => {
                let number = self.float(datum).ok_or_else(misfit)?;
                self.out.extend_from_slice(&number.to_le_bytes());
            }
            (Type::Double, _) => {
                let number = datum.to_double().or_else(|| non_finite(datum));
                self.out
                    .extend_from_slice(&number.ok_or_else(misfit)?.to_le_bytes());
            }
            (Type::Bytes(decimal), _) => {
                let bytes = self.bytes(datum, *decimal, None).ok_or_else(misfit)?;
                write_bytes(&bytes, self.out);
            }
            (Type::Fixed(fixed), _) => {
                let bytes = self.bytes(datum, fixed.decimal, Some(fixed.size));
                let bytes = bytes.filter(|bytes| bytes.len() == fixed.size);
                self.out.extend_from_slice(&bytes.ok_or_else(misfit)?);
            }
            (Type::String, Datum::Text(text)) => write_bytes(text.as_bytes(), self.out),
            (Type::Enum(symbols), Datum::Text(text)) => {
                let index = symbols.symbols.iter().position(|symbol| symbol == text);
                write_count(index.ok_or_else(misfit)?, self.out);
            }
            (Type::Array(items), Datum::List(list)) => {
                self.write_items(*items, list.iter().map(|item| (None, item)))?;
            }
            (Type::Map(values), Datum::Object(members)) => {
                let entries = members.iter().map(|(key, value)| (Some(&**key), value));
                self.write_items(*values, entries)?;
            }
            (Type::Record(record), Datum::Object(members)) => self.write_record(record, members)?,
            _ => return Err(misfit()),
        }
        Ok(())
    }

    /// Writes a part of a record, an array or a map.
    fn write_part(&mut self, part_type: TypeId, datum: &Datum<'_>) -> Result<()> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep());
        }
        let schema = self.schema;
        self.depth += 1;
        let written = self.write(schema.get(part_type), datum);
        self.depth -= 1;
        written
    }

    fn write_items<'d, 't: 'd>(
        &mut self,
        item_type: TypeId,
        items: impl ExactSizeIterator<Item = (Option<&'d str>, &'d Datum<'t>)>,
    ) -> Result<()> {
        if items.len() > 0 {
            write_count(items.len(), self.out);
        }
        for (key, item) in items {
            if let Some(key) = key {
                write_bytes(key.as_bytes(), self.out);
            }
            self.write_part(item_type, item)?;
        }
        write_count(0, self.out);
        Ok(())
    }

    fn write_record(
        &mut self,
        record: &RecordType,
        members: &[(Cow<'_, str>, Datum<'_>)],
    ) -> Result<()> {
        for (index, (name, _)) in members.iter().enumerate() {
            if find(&record.fields, index, |field| field.name.own == *name).is_none() {
                let name = shown(name);
                return Err(bad(format!(
                    "the record {} has no field {name}",
                    record.name.own
                )));
            }
        }
        for (index, field) in record.fields.iter().enumerate() {
            let written = match find(members, index, |(name, _)| field.name.own == *name) {
                Some((_, value)) => self.write_part(field.type_id, value),
                None => self.write_absent(field),
            };
            written.map_err(|error| in_field(error, &field.name.own))?;
        }
        Ok(())
    }

    /// Writes the field's default, or else null if it can be that.
    fn write_absent(&mut self, field: &Field) -> Result<()> {
        let Some(default) = &field.default else {
            let written = self.write_part(field.type_id, &Datum::Null);
            return written.map_err(|_| bad("it is missing, and has no default"));
        };
        let default = Datum::from_json(default.as_bytes())?;
        let was_default = std::mem::replace(&mut self.is_default, true);
        let written = self.write_part(field.type_id, &default);
        self.is_default = was_default;
        written
    }

    /// Takes the first branch that can hold the value, and tries those of its own kind first.
    fn write_union(&mut self, branches: &[TypeId], datum: &Datum<'_>) -> Result<()> {
        let schema = self.schema;
        let start = self.out.len();
        let mut first_error = None;
        for wants_own_kind in [true, false] {
            for (index, branch) in branches.iter().enumerate() {
                let branch = schema.get(*branch);
                let is_null = matches!(branch, Type::Null);
                let is_own_kind = (self.is_default && !is_null) || is_own_kind(branch, datum);
                if is_own_kind != wants_own_kind || (is_null && !is_own_kind) {
                    continue;
                }
                self.tries_left = self.tries_left.checked_sub(1).ok_or_else(too_many_tries)?;
                write_count(index, self.out);
                match self.write(branch, datum) {
                    Ok(()) => return Ok(()),
                    Err(error) if error.kind() == ErrorKind::TooLarge => return Err(error),
                    Err(error) => drop(first_error.get_or_insert(error)),
                }
                self.out.truncate(start);
            }
        }
        Err(first_error.unwrap_or_else(|| misfit(&Type::Null, datum)))
    }

    fn float(&self, datum: &Datum<'_>) -> Option<f32> {
        let rounded = || datum.to_double().filter(|_| self.is_default);
        let other = || rounded().or_else(|| non_finite(datum));
        datum
            .to_float()
            .or_else(|| other().map(|number| number as f32))
    }

    fn bytes(
        &self,
        datum: &Datum<'_>,
        decimal: Option<Decimal>,
        size: Option<usize>,
    ) -> Option<Vec<u8>> {
        match (datum, decimal) {
            (Datum::Bytes(bytes), _) => Some(bytes.clone()),
            (Datum::List(items), _) => {
                let byte = |item: &Datum<'_>| u8::try_from(item.to_integer()?).ok();
                items.iter().map(byte).collect()
            }
            (Datum::Text(text), _) if self.is_default => text
                .chars()
                .map(|letter| u8::try_from(letter).ok())
                .collect(),
            (Datum::Text(text), None) => BASE64_STANDARD.decode(text.as_bytes()).ok(),
            (Datum::Text(text), Some(decimal)) => decimal.parse(text, size),
            (_, Some(decimal)) => decimal.parse(&datum.number_text()?, size),
            (_, None) => None,
        }
    }
}

/// The one of `items` that is wanted. Most often it has the `likely` index.
pub(super) fn find<T>(items: &[T], likely: usize, is_wanted: impl Fn(&T) -> bool) -> Option<&T> {
    let at_likely = items.get(likely).filter(|item| is_wanted(item));
    at_likely.or_else(|| items.iter().find(|item| is_wanted(item)))
}

fn is_own_kind(branch: &Type, datum: &Datum<'_>) -> bool {
    match datum {
        Datum::Null => matches!(branch, Type::Null),
        Datum::Boolean(_) => matches!(branch, Type::Boolean),
        Datum::Integer(_) | Datum::Millis(_) => matches!(branch, Type::Int(_) | Type::Long(_)),
        Datum::Float(_) => matches!(branch, Type::Float),
        Datum::Double(_) | Datum::Written(_) => matches!(branch, Type::Double),
        Datum::Text(_) => matches!(branch, Type::String | Type::Enum(_)),
        Datum::Bytes(_) => matches!(branch, Type::Bytes(_) | Type::Fixed(_)),
        Datum::List(_) => matches!(branch, Type::Array(_)),
        Datum::Object(_) => matches!(branch, Type::Record(_) | Type::Map(_)),
        Datum::Variant(name, _) => name.eq_ignore_ascii_case(branch.name()),
    }
}

fn integer(datum: &Datum<'_>, temporal: Option<Temporal>) -> Option<i64> {
    match (datum, temporal) {
        (Datum::Text(text), Some(temporal)) => temporal.parse(text),
        (Datum::Millis(millis), Some(temporal)) => temporal.count_of_millis(*millis),
        _ => i64::try_from(datum.to_integer()?).ok(),
    }
}

fn non_finite(datum: &Datum<'_>) -> Option<f64> {
    let Datum::Text(text) = datum else {
        return None;
    };
    match &**text {
        "NaN" => Some(f64::NAN),
        "Infinity" => Some(f64::INFINITY),
        "-Infinity" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

#[cold]
fn misfit(value_type: &Type, datum: &Datum<'_>) -> Error {
    let detail = match value_type {
        Type::Int(Some(_)) | Type::Long(Some(_)) => ", a time that is a count or RFC 3339,",
        Type::Bytes(Some(_)) => ", a decimal,",
        Type::Bytes(None) => ", which is Base64 in JSON,",
        Type::Fixed(fixed) if fixed.decimal.is_some() => ", a decimal,",
        _ => "",
    };
    let name = value_type.name();
    bad(format!(
        "the Avro type {name}{detail} can't hold {}",
        datum.describe()
    ))
}

#[cold]
fn too_many_tries() -> Error {
    let message = "it takes too many tries to find the value's branches of the schema's unions";
    Error::new(ErrorKind::TooLarge, message)
}
