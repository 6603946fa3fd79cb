//! A datum from any type that serde can write.

use std::borrow::Cow;

use connector_base::{Result, Timestamp};
use serde::{Serialize, Serializer, ser};

use super::Datum;
use crate::fault::{MAX_DEPTH, SerdeError, bad, too_deep};

type Built<T = Datum<'static>> = Result<T, SerdeError>;

impl Datum<'static> {
    pub(crate) fn from_serde<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        let built = value.serialize(Builder { depth: 0 });
        built.map_err(|SerdeError(error)| error)
    }
}

#[derive(Clone, Copy)]
struct Builder {
    depth: usize,
}

impl Builder {
    fn inner(self) -> Built<Self> {
        if self.depth == MAX_DEPTH {
            return Err(too_deep().into());
        }
        let depth = self.depth + 1;
        Ok(Self { depth })
    }

    fn parts(self, variant: Option<&'static str>) -> Built<Parts> {
        Ok(Parts {
            builder: self.inner()?,
            variant,
            names: Vec::new(),
            values: Vec::new(),
        })
    }
}

macro_rules! integers {
    ($($method:ident: $type:ty),*) => {
        $(fn $method(self, number: $type) -> Built {
            Ok(Datum::Integer(number.into()))
        })*
    };
}

impl Serializer for Builder {
    type Ok = Datum<'static>;
    type Error = SerdeError;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);

    fn serialize_i128(self, number: i128) -> Built {
        Ok(Datum::Integer(number))
    }

    fn serialize_u128(self, number: u128) -> Built {
        Ok(Datum::Written(number.to_string().into()))
    }

    fn serialize_bool(self, value: bool) -> Built {
        Ok(Datum::Boolean(value))
    }

    fn serialize_f32(self, number: f32) -> Built {
        Ok(Datum::Float(number))
    }

    fn serialize_f64(self, number: f64) -> Built {
        Ok(Datum::Double(number))
    }

    fn serialize_char(self, letter: char) -> Built {
        Ok(Datum::Text(letter.to_string().into()))
    }

    fn serialize_str(self, text: &str) -> Built {
        Ok(Datum::Text(text.to_owned().into()))
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Built {
        Ok(Datum::Bytes(bytes.to_vec()))
    }

    fn serialize_none(self) -> Built {
        Ok(Datum::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Built {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Built {
        Ok(Datum::Null)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Built {
        Ok(Datum::Null)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Built {
        Ok(Datum::Text(variant.into()))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Built {
        Ok(match value.serialize(self)? {
            Datum::Integer(millis) if name == Timestamp::SERDE_NAME => Datum::Millis(millis as i64),
            other => other,
        })
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Built {
        let value = value.serialize(self.inner()?)?;
        Ok(Datum::Variant(variant, Box::new(value)))
    }

    fn serialize_seq(self, _: Option<usize>) -> Built<Parts> {
        self.parts(None)
    }

    fn serialize_tuple(self, _: usize) -> Built<Parts> {
        self.parts(None)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Built<Parts> {
        self.parts(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Built<Parts> {
        self.parts(Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Built<Parts> {
        self.parts(None)
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Built<Parts> {
        self.parts(None)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Built<Parts> {
        self.parts(Some(variant))
    }
}

/// The parts of a list or an object so far.
struct Parts {
    builder: Builder,
    /// The variant of an enum that they are in.
    variant: Option<&'static str>,
    /// It stays empty for a list.
    names: Vec<Cow<'static, str>>,
    values: Vec<Datum<'static>>,
}

impl Parts {
    fn push<T: Serialize + ?Sized>(&mut self, value: &T) -> Built<()> {
        self.values.push(value.serialize(self.builder)?);
        Ok(())
    }

    fn into_list(self) -> Built {
        Ok(in_variant(self.variant, Datum::List(self.values)))
    }

    fn into_object(self) -> Built {
        let members = self.names.into_iter().zip(self.values).collect();
        Ok(in_variant(self.variant, Datum::object(members)?))
    }
}

fn in_variant(variant: Option<&'static str>, value: Datum<'static>) -> Datum<'static> {
    match variant {
        Some(name) => Datum::Variant(name, Box::new(value)),
        None => value,
    }
}

macro_rules! lists {
    ($($trait:ident: $method:ident),*) => {
        $(impl ser::$trait for Parts {
            type Ok = Datum<'static>;
            type Error = SerdeError;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Built<()> {
                self.push(value)
            }

            fn end(self) -> Built {
                self.into_list()
            }
        })*
    };
}

lists!(SerializeSeq: serialize_element, SerializeTuple: serialize_element);
lists!(SerializeTupleStruct: serialize_field, SerializeTupleVariant: serialize_field);

macro_rules! structs {
    ($($trait:ident),*) => {
        $(impl ser::$trait for Parts {
            type Ok = Datum<'static>;
            type Error = SerdeError;

            fn serialize_field<T: Serialize + ?Sized>(
                &mut self,
                name: &'static str,
                value: &T,
            ) -> Built<()> {
                self.names.push(name.into());
                self.push(value)
            }

            fn end(self) -> Built {
                self.into_object()
            }
        })*
    };
}

structs!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeMap for Parts {
    type Ok = Datum<'static>;
    type Error = SerdeError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Built<()> {
        let name = match key.serialize(self.builder)? {
            Datum::Text(text) => text,
            Datum::Integer(number) => number.to_string().into(),
            other => return Err(bad(format!("{} can't be a map's key", other.describe())).into()),
        };
        self.names.push(name);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Built<()> {
        self.push(value)
    }

    fn end(self) -> Built {
        self.into_object()
    }
}
