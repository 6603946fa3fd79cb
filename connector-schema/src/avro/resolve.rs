//! Schema resolution: rewrites a value of the writer's schema as one of the reader's.

use connector_base::{Error, Result};

use super::{
    binary::{Blocks, Input, write_bytes, write_count, write_long},
    logical::Decimal,
    types::{Avro, Enum, RecordType, Type, TypeId},
    write::{find, write_absent},
};
use crate::{
    codec::Codec,
    datum::Datum,
    fault::{bad, in_field, shown},
};

impl Avro {
    /// Appends the value that `writer` wrote as `body`, as this schema would have written it.
    pub(crate) fn resolve(&self, writer: &Self, body: &[u8], out: &mut Vec<u8>) -> Result<()> {
        // Each field is then read by itself, so the limits on the whole must hold already.
        writer.check(body)?;
        let mut resolver = Resolver {
            writer,
            reader: self,
            out,
        };
        resolver.resolve(writer.root(), self.root(), &mut Input::new(body))
    }
}

struct Resolver<'a> {
    writer: &'a Avro,
    reader: &'a Avro,
    out: &'a mut Vec<u8>,
}

impl Resolver<'_> {
    fn resolve(&mut self, written: &Type, wanted: &Type, input: &mut Input<'_>) -> Result<()> {
        let writer = self.writer;
        match (written, wanted) {
            (Type::Union(branches), _) => {
                self.resolve(writer.get(*input.choice(branches)?), wanted, input)?;
            }
            (_, Type::Union(branches)) => self.resolve_into_union(written, branches, input)?,
            _ if !is_same(written, wanted) => self.promote(written, wanted, input)?,
            (Type::Enum(from), Type::Enum(to)) => self.resolve_symbol(from, to, input)?,
            (Type::Array(from), Type::Array(to)) => self.resolve_items(*from, *to, false, input)?,
            (Type::Map(from), Type::Map(to)) => self.resolve_items(*from, *to, true, input)?,
            (Type::Record(from), Type::Record(to)) => self.resolve_record(from, to, input)?,
            _ => self.out.extend_from_slice(pass(writer, written, input)?),
        }
        Ok(())
    }

    fn resolve_into_union(
        &mut self,
        written: &Type,
        branches: &[TypeId],
        input: &mut Input<'_>,
    ) -> Result<()> {
        let reader = self.reader;
        let position = |fits: fn(&Type, &Type) -> bool| {
            let mut types = branches.iter().map(|branch| reader.get(*branch));
            types.position(|wanted| fits(written, wanted))
        };
        let Some(index) = position(is_same).or_else(|| position(can_promote)) else {
            let name = written.name();
            return Err(bad(format!("the reader's union has no branch for {name}")));
        };
        write_count(index, self.out);
        self.resolve(written, reader.get(branches[index]), input)
    }

    /// The specification lets a float round a large integer. Here that is an error.
    fn promote(&mut self, written: &Type, wanted: &Type, input: &mut Input<'_>) -> Result<()> {
        if !can_promote(written, wanted) {
            return Err(mismatch(written, wanted));
        }
        let number = match written {
            Type::String | Type::Bytes(_) => {
                write_bytes(input.string()?.as_bytes(), self.out);
                return Ok(());
            }
            Type::Float => Datum::Float(input.float()?),
            _ if matches!(wanted, Type::Long(_)) => {
                write_long(input.long()?, self.out);
                return Ok(());
            }
            _ => Datum::Integer(input.long()?.into()),
        };
        let inexact = || {
            bad(format!(
                "a {} can't hold {}",
                wanted.name(),
                number.describe()
            ))
        };
        if matches!(wanted, Type::Float) {
            let float = number.to_float().ok_or_else(inexact)?;
            self.out.extend_from_slice(&float.to_le_bytes());
        } else {
            let double = number.to_double().ok_or_else(inexact)?;
            self.out.extend_from_slice(&double.to_le_bytes());
        }
        Ok(())
    }

    fn resolve_symbol(&mut self, from: &Enum, to: &Enum, input: &mut Input<'_>) -> Result<()> {
        let symbol = input.choice(&from.symbols)?;
        let position = |wanted: &String| to.symbols.iter().position(|each| each == wanted);
        let Some(index) = position(symbol).or_else(|| position(to.default.as_ref()?)) else {
            let symbol = shown(symbol);
            return Err(bad(format!(
                "the reader's enum has no {symbol}, and no default"
            )));
        };
        write_count(index, self.out);
        Ok(())
    }

    fn resolve_items(
        &mut self,
        from: TypeId,
        to: TypeId,
        have_keys: bool,
        input: &mut Input<'_>,
    ) -> Result<()> {
        let written = self.writer.get(from);
        let wanted = self.reader.get(to);
        let mut blocks = Blocks::default();
        while blocks.has_next(input)? {
            // Each item is a block of its own, so that their number needn't be known first.
            write_count(1, self.out);
            if have_keys {
                write_bytes(input.bytes()?, self.out);
            }
            self.resolve(written, wanted, input)?;
        }
        write_count(0, self.out);
        Ok(())
    }

    fn resolve_record(
        &mut self,
        from: &RecordType,
        to: &RecordType,
        input: &mut Input<'_>,
    ) -> Result<()> {
        let writer = self.writer;
        let reader = self.reader;
        let mut values = Vec::with_capacity(from.fields.len());
        for field in &from.fields {
            values.push((field, pass(writer, writer.get(field.type_id), input)?));
        }
        for (index, wanted) in to.fields.iter().enumerate() {
            let by_name = find(&values, index, |(field, _)| {
                field.name.own == wanted.name.own
            });
            let by_alias = || {
                find(&values, index, |(field, _)| {
                    wanted.name.stands_for(&field.name)
                })
            };
            let resolved = match by_name.or_else(by_alias) {
                Some((field, bytes)) => {
                    let written = writer.get(field.type_id);
                    self.resolve(written, reader.get(wanted.type_id), &mut Input::new(bytes))
                }
                None => write_absent(reader, wanted, self.out),
            };
            resolved.map_err(|error| in_field(error, &wanted.name.own))?;
        }
        Ok(())
    }
}

/// Passes one value, and gives its bytes.
fn pass<'a>(schema: &Avro, value_type: &Type, input: &mut Input<'a>) -> Result<&'a [u8]> {
    let before = input.rest();
    schema.skip(value_type, input)?;
    Ok(&before[..before.len() - input.rest().len()])
}

/// Whether two logical types give the same number or bytes one meaning. A missing one says nothing.
fn agree<T: PartialEq>(written: Option<T>, wanted: Option<T>) -> bool {
    written.is_none() || wanted.is_none() || written == wanted
}

fn is_same(written: &Type, wanted: &Type) -> bool {
    let scale = |decimal: &Option<Decimal>| decimal.map(|decimal| decimal.scale);
    match (written, wanted) {
        (Type::Int(from), Type::Int(to)) | (Type::Long(from), Type::Long(to)) => agree(*from, *to),
        (Type::Bytes(from), Type::Bytes(to)) => agree(scale(from), scale(to)),
        (Type::Fixed(from), Type::Fixed(to)) => {
            let has_same_scale = agree(scale(&from.decimal), scale(&to.decimal));
            to.name.stands_for(&from.name) && from.size == to.size && has_same_scale
        }
        (Type::Enum(from), Type::Enum(to)) => to.name.stands_for(&from.name),
        (Type::Record(from), Type::Record(to)) => to.name.stands_for(&from.name),
        _ => std::mem::discriminant(written) == std::mem::discriminant(wanted),
    }
}

fn can_promote(written: &Type, wanted: &Type) -> bool {
    match (written, wanted) {
        (Type::Int(from), Type::Long(to)) => agree(*from, *to),
        (Type::Int(_) | Type::Long(_), Type::Float | Type::Double)
        | (Type::Float, Type::Double)
        | (Type::String, Type::Bytes(None))
        | (Type::Bytes(None), Type::String) => true,
        _ => false,
    }
}

#[cold]
fn mismatch(written: &Type, wanted: &Type) -> Error {
    let from = written.name();
    let to = wanted.name();
    if from == to {
        return bad(format!(
            "the writer's {from} has another unit, scale or size than the reader's"
        ));
    }
    bad(format!(
        "the writer's {from} can't be read as the reader's {to}"
    ))
}
