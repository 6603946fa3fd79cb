//! Giving a value to serde, straight from its bytes. Fields are matched by name.

use std::slice;

use connector_base::{Result, Timestamp};
use serde::{
    Deserializer,
    de::{
        DeserializeOwned, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, VariantAccess,
        Visitor,
        value::{SeqDeserializer, StrDeserializer},
    },
    forward_to_deserialize_any,
};

use super::{
    binary::{Blocks, Input},
    logical::{Decimal, Temporal},
    types::{Avro, Field, Type},
};
use crate::{
    datum::Datum,
    fault::{SerdeError, bad, in_field},
};

type Read<T> = Result<T, SerdeError>;

impl Avro {
    pub(crate) fn deserialize<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T> {
        let mut input = Input::new(body);
        let value = T::deserialize(Value::new(self, self.root(), &mut input));
        let value = value.map_err(|SerdeError(error)| error)?;
        input.finish()?;
        Ok(value)
    }
}

/// The value that is next in the input.
struct Value<'a, 'de> {
    schema: &'a Avro,
    value_type: &'a Type,
    input: &'a mut Input<'de>,
    /// Whether it is the branch of a union that has a choice of types other than null.
    is_chosen: bool,
}

impl<'a, 'de> Value<'a, 'de> {
    #[inline]
    fn new(schema: &'a Avro, value_type: &'a Type, input: &'a mut Input<'de>) -> Self {
        Self {
            schema,
            value_type,
            input,
            is_chosen: false,
        }
    }

    /// Goes on to the branch, if the value is a union.
    #[inline]
    fn enter_branch(&mut self) -> Result<()> {
        let schema = self.schema;
        let value_type = self.value_type;
        if let Type::Union(branches) = value_type {
            self.value_type = schema.get(*self.input.choice(branches)?);
            let types = branches.iter().map(|branch| schema.get(*branch));
            self.is_chosen = types.filter(|each| !matches!(each, Type::Null)).count() > 1;
        }
        Ok(())
    }

    /// The value's unit and meaning, if it is a time. Its count is then next in the input.
    #[inline]
    fn temporal(&mut self) -> Result<Option<Temporal>> {
        self.enter_branch()?;
        match self.value_type {
            Type::Int(temporal) | Type::Long(temporal) => Ok(*temporal),
            _ => Ok(None),
        }
    }

    /// Reads the value if it is a number.
    fn number(&mut self) -> Result<Option<Datum<'static>>> {
        self.enter_branch()?;
        Ok(Some(match self.value_type {
            Type::Int(_) => Datum::Integer(self.input.int()?.into()),
            Type::Long(_) => Datum::Integer(self.input.long()?.into()),
            Type::Float => Datum::Float(self.input.float()?),
            Type::Double => Datum::Double(self.input.double()?),
            _ => return Ok(None),
        }))
    }

    /// Reads the value if it is bytes, of a fixed size or not.
    fn bytes(&mut self) -> Result<Option<&'de [u8]>> {
        self.enter_branch()?;
        match self.value_type {
            Type::Bytes(_) => self.input.bytes().map(Some),
            Type::Fixed(fixed) => self.input.fixed(fixed.size).map(Some),
            _ => Ok(None),
        }
    }

    fn items(self, items: &'a Type) -> Result<Items<'a, 'de>> {
        self.input.enter()?;
        Ok(Items {
            schema: self.schema,
            items,
            input: self.input,
            blocks: Blocks::default(),
        })
    }

    fn visit_record<V: Visitor<'de>>(self, fields: &'a [Field], visitor: V) -> Read<V::Value> {
        self.input.enter_record(fields.len())?;
        let mut fields = Fields {
            schema: self.schema,
            fields: fields.iter(),
            input: self.input,
        };
        let value = visitor.visit_map(&mut fields)?;
        if fields.fields.len() > 0 {
            return Err(too_many_parts());
        }
        fields.input.leave();
        Ok(value)
    }
}

fn visit_bytes<'de, V: Visitor<'de>>(
    bytes: &'de [u8],
    decimal: Option<Decimal>,
    visitor: V,
) -> Read<V::Value> {
    match decimal {
        Some(decimal) => visitor.visit_string(decimal.to_text(bytes)?),
        None => visitor.visit_borrowed_bytes(bytes),
    }
}

#[cold]
fn too_many_parts() -> SerdeError {
    bad("the value has more parts than its Rust type takes").into()
}

#[cold]
fn inexact(number: &Datum<'_>, rust_type: &str) -> SerdeError {
    bad(format!("an {rust_type} can't hold {}", number.describe())).into()
}

/// A time is a bare count only for a type that asks for an integer. Serde buffers a flattened or an
/// untagged value without saying what it is for, and a count could then be taken in the wrong unit.
macro_rules! integers {
    ($($method:ident)*) => {
        $(#[inline]
        fn $method<V: Visitor<'de>>(mut self, visitor: V) -> Read<V::Value> {
            match self.temporal()? {
                Some(_) => visitor.visit_i64(self.input.long()?),
                None => self.deserialize_any(visitor),
            }
        })*
    };
}

impl<'de> Deserializer<'de> for Value<'_, 'de> {
    type Error = SerdeError;

    forward_to_deserialize_any! {
        bool char str string unit unit_struct tuple_struct map struct identifier
    }

    integers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128);
    integers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Read<V::Value> {
        let schema = self.schema;
        let value_type = self.value_type;
        match value_type {
            Type::Null => {
                self.input.empty_value()?;
                visitor.visit_unit()
            }
            Type::Boolean => visitor.visit_bool(self.input.boolean()?),
            Type::Int(None) => visitor.visit_i32(self.input.int()?),
            Type::Long(None) => visitor.visit_i64(self.input.long()?),
            Type::Int(Some(temporal)) | Type::Long(Some(temporal)) => {
                let count = self.input.long()?;
                match temporal.to_text(count) {
                    Some(text) => visitor.visit_string(text),
                    None => visitor.visit_i64(count),
                }
            }
            Type::Float => visitor.visit_f32(self.input.float()?),
            Type::Double => visitor.visit_f64(self.input.double()?),
            Type::Bytes(decimal) => visit_bytes(self.input.bytes()?, *decimal, visitor),
            Type::Fixed(fixed) => {
                visit_bytes(self.input.fixed(fixed.size)?, fixed.decimal, visitor)
            }
            Type::String => visitor.visit_borrowed_str(self.input.string()?),
            Type::Enum(symbols) => {
                visitor.visit_str(self.input.choice::<String>(&symbols.symbols)?)
            }
            Type::Union(_) => {
                self.enter_branch()?;
                self.deserialize_any(visitor)
            }
            Type::Array(items) => {
                let mut items = self.items(schema.get(*items))?;
                let value = visitor.visit_seq(&mut items)?;
                items.finish().map(|()| value)
            }
            Type::Map(values) => {
                let mut items = self.items(schema.get(*values))?;
                let value = visitor.visit_map(&mut items)?;
                items.finish().map(|()| value)
            }
            Type::Record(record) => self.visit_record(&record.fields, visitor),
        }
    }

    // Serde would round any number to the float that is asked for.
    fn deserialize_f32<V: Visitor<'de>>(mut self, visitor: V) -> Read<V::Value> {
        let Some(number) = self.number()? else {
            return self.deserialize_any(visitor);
        };
        visitor.visit_f32(number.to_float().ok_or_else(|| inexact(&number, "f32"))?)
    }

    fn deserialize_f64<V: Visitor<'de>>(mut self, visitor: V) -> Read<V::Value> {
        let Some(number) = self.number()? else {
            return self.deserialize_any(visitor);
        };
        visitor.visit_f64(number.to_double().ok_or_else(|| inexact(&number, "f64"))?)
    }

    fn deserialize_bytes<V: Visitor<'de>>(mut self, visitor: V) -> Read<V::Value> {
        match self.bytes()? {
            Some(bytes) => visitor.visit_borrowed_bytes(bytes),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.deserialize_bytes(visitor)
    }

    /// A `Vec<u8>` asks for a sequence.
    fn deserialize_seq<V: Visitor<'de>>(mut self, visitor: V) -> Read<V::Value> {
        let Some(bytes) = self.bytes()? else {
            return self.deserialize_any(visitor);
        };
        SeqDeserializer::<_, SerdeError>::new(bytes.iter().copied()).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Read<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Read<V::Value> {
        self.enter_branch()?;
        if matches!(self.value_type, Type::Null) {
            self.input.empty_value()?;
            return visitor.visit_none();
        }
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        mut self,
        name: &'static str,
        visitor: V,
    ) -> Read<V::Value> {
        if name == Timestamp::SERDE_NAME
            && let Some(temporal) = self.temporal()?
        {
            let time = temporal.timestamp(self.input.long()?);
            let time = time.ok_or_else(|| bad("a Timestamp can't hold a time of day"))?;
            return visitor.visit_i64(time.as_millis());
        }
        visitor.visit_newtype_struct(self)
    }

    /// A Rust enum stands for an Avro enum, by its symbols, or for a union, by its types' names.
    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        self.enter_branch()?;
        let value_type = self.value_type;
        let symbol: &str = match value_type {
            Type::Enum(symbols) if !self.is_chosen => {
                self.input.choice::<String>(&symbols.symbols)?
            }
            Type::String if !self.is_chosen => self.input.string()?,
            _ => {
                let name = value_type.name();
                let variant = variants.iter().find(|each| each.eq_ignore_ascii_case(name));
                self.is_chosen = false;
                return visitor.visit_enum(Branch {
                    variant: variant.copied().unwrap_or(name),
                    value: self,
                });
            }
        };
        visitor.visit_enum(StrDeserializer::<SerdeError>::new(symbol))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.schema.skip(self.value_type, self.input)?;
        visitor.visit_unit()
    }
}

/// The items of an array or a map. It gives no hint of their number, which is only a claim.
struct Items<'a, 'de> {
    schema: &'a Avro,
    items: &'a Type,
    input: &'a mut Input<'de>,
    blocks: Blocks,
}

impl Items<'_, '_> {
    fn finish(mut self) -> Read<()> {
        if self.blocks.has_next(self.input)? {
            return Err(too_many_parts());
        }
        self.input.leave();
        Ok(())
    }
}

impl<'de> SeqAccess<'de> for Items<'_, 'de> {
    type Error = SerdeError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        if !self.blocks.has_next(self.input)? {
            return Ok(None);
        }
        let item = Value::new(self.schema, self.items, self.input);
        seed.deserialize(item).map(Some)
    }
}

impl<'de> MapAccess<'de> for Items<'_, 'de> {
    type Error = SerdeError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        if !self.blocks.has_next(self.input)? {
            return Ok(None);
        }
        let key = StrDeserializer::<SerdeError>::new(self.input.string()?);
        seed.deserialize(key).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value> {
        seed.deserialize(Value::new(self.schema, self.items, self.input))
    }
}

struct Fields<'a, 'de> {
    schema: &'a Avro,
    /// Those whose values haven't been read.
    fields: slice::Iter<'a, Field>,
    input: &'a mut Input<'de>,
}

impl<'de> MapAccess<'de> for Fields<'_, 'de> {
    type Error = SerdeError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        let Some(field) = self.fields.as_slice().first() else {
            return Ok(None);
        };
        let name = StrDeserializer::<SerdeError>::new(&field.name.own);
        seed.deserialize(name).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value> {
        let Some(field) = self.fields.next() else {
            return Err(bad("the Rust type asks for a value with no field").into());
        };
        let value = Value::new(self.schema, self.schema.get(field.type_id), self.input);
        seed.deserialize(value)
            .map_err(|SerdeError(error)| in_field(error, &field.name.own).into())
    }
}

/// A union's branch, as a variant of a Rust enum.
struct Branch<'a, 'de> {
    variant: &'a str,
    value: Value<'a, 'de>,
}

impl<'a, 'de> EnumAccess<'de> for Branch<'a, 'de> {
    type Error = SerdeError;
    type Variant = Value<'a, 'de>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Read<(S::Value, Self::Variant)> {
        let variant = seed.deserialize(StrDeserializer::<SerdeError>::new(self.variant))?;
        Ok((variant, self.value))
    }
}

impl<'de> VariantAccess<'de> for Value<'_, 'de> {
    type Error = SerdeError;

    fn unit_variant(self) -> Read<()> {
        Ok(self.schema.skip(self.value_type, self.input)?)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Read<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Read<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        _: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        self.deserialize_any(visitor)
    }
}
