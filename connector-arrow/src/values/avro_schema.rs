//! An Avro schema, unfolded into the tree that the decoder walks, and the Arrow type of each node.

use std::collections::HashMap;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use connector_base::Result;
use serde_json::Value;

use super::{LONE_COLUMN, Unfolding, unfit};
use crate::builder::{list, map, timestamp};

const DIGITS_128: u8 = 38;
const DIGITS_256: u8 = 76;
const LONGEST_FIXED: usize = 1 << 20;

/// How a value is encoded, and what it means.
pub(super) enum Shape {
    Null,
    Boolean,
    Int(DataType),
    Long(DataType),
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    /// `size` is that of the `fixed` which holds it, unless `bytes` do.
    Decimal {
        size: Option<usize>,
        precision: u8,
        scale: i8,
    },
    /// Each value has a scale of its own, so it becomes text.
    BigDecimal,
    /// In a `fixed`. It becomes the same text as one in a string.
    Uuid,
    Duration,
    Array(Box<Shape>),
    Map(Box<Shape>),
    Record(Vec<(String, Shape)>),
    /// Parquet has no struct without fields, so it becomes `true`.
    EmptyRecord,
    /// A union with one branch beside null, whose column is that of the branch.
    Optional {
        null: Option<usize>,
        value: Box<Shape>,
    },
    /// Any other union: a struct with a field for each branch beside null, of which one is set.
    Union {
        null: Option<usize>,
        branches: Vec<(String, Shape)>,
    },
}

impl Shape {
    fn is_nullable(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Optional { null, .. } | Self::Union { null, .. } => null.is_some(),
            _ => false,
        }
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean | Self::EmptyRecord => DataType::Boolean,
            Self::Int(data_type) | Self::Long(data_type) => data_type.clone(),
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Bytes | Self::Fixed(0) => DataType::Binary,
            Self::String | Self::Enum(_) | Self::BigDecimal | Self::Uuid => DataType::Utf8,
            Self::Fixed(size) => DataType::FixedSizeBinary(*size as i32),
            Self::Decimal {
                precision, scale, ..
            } if is_narrow(*precision) => DataType::Decimal128(*precision, *scale),
            Self::Decimal {
                precision, scale, ..
            } => DataType::Decimal256(*precision, *scale),
            Self::Duration => {
                let parts = ["months", "days", "milliseconds"];
                let fields = parts.map(|name| Field::new(name, DataType::Int64, false));
                DataType::Struct(Vec::from(fields).into())
            }
            Self::Array(item) => list(item.data_type(), item.is_nullable()),
            Self::Map(value) => map(DataType::Utf8, value.data_type(), value.is_nullable()),
            Self::Record(members) => DataType::Struct(fields(members)),
            Self::Optional { value, .. } => value.data_type(),
            Self::Union { branches, .. } => {
                let field =
                    |(name, shape): &(String, Self)| Field::new(name, shape.data_type(), true);
                DataType::Struct(branches.iter().map(field).collect())
            }
        }
    }
}

/// Whether a decimal of this precision is held in 128 bits.
pub(super) fn is_narrow(precision: u8) -> bool {
    precision <= DIGITS_128
}

pub(super) fn fields(members: &[(String, Shape)]) -> Fields {
    let field =
        |(name, shape): &(String, Shape)| Field::new(name, shape.data_type(), shape.is_nullable());
    members.iter().map(field).collect()
}

/// The columns of the schema in `text`, which `connector-schema` has found to be valid.
pub(super) fn columns(text: &str) -> Result<Vec<(String, Shape)>> {
    let schema: Value = serde_json::from_str(text).map_err(unfit)?;
    Ok(match Parser::default().parse(&schema, "", 0)? {
        Shape::Record(members) => members,
        // A record of one field has the same encoding as the field.
        lone => vec![(LONE_COLUMN.to_owned(), lone)],
    })
}

#[derive(Default)]
struct Parser<'a> {
    /// The definition of each named type by its full name, with the namespace around it.
    definitions: HashMap<String, (&'a Value, String)>,
    /// The records that are being unfolded.
    enclosing: Vec<String>,
    unfolding: Unfolding,
}

impl<'a> Parser<'a> {
    fn parse(&mut self, schema: &'a Value, namespace: &str, depth: usize) -> Result<Shape> {
        self.unfolding.count(depth)?;
        let kind = match schema {
            Value::String(name) => return self.by_name(name, namespace, depth),
            Value::Array(branches) => return self.union(branches, namespace, depth),
            _ => &schema["type"],
        };
        let shape = match kind.as_str() {
            Some("array") => {
                Shape::Array(self.parse(&schema["items"], namespace, depth + 1)?.into())
            }
            Some("map") => Shape::Map(self.parse(&schema["values"], namespace, depth + 1)?.into()),
            Some(kind @ ("record" | "error" | "enum" | "fixed")) => {
                self.define(kind, schema, namespace, depth)?
            }
            _ => self.parse(kind, namespace, depth + 1)?,
        };
        logical(shape, schema)
    }

    fn by_name(&mut self, name: &str, namespace: &str, depth: usize) -> Result<Shape> {
        Ok(match name {
            "null" => Shape::Null,
            "boolean" => Shape::Boolean,
            "int" => Shape::Int(DataType::Int32),
            "long" => Shape::Long(DataType::Int64),
            "float" => Shape::Float,
            "double" => Shape::Double,
            "bytes" => Shape::Bytes,
            "string" => Shape::String,
            _ => {
                let found = self.definitions.get(&full_name(name, namespace));
                let found = found.or_else(|| self.definitions.get(name)).cloned();
                let (definition, around) =
                    found.ok_or_else(|| unfit(format!("it has no type {name}")))?;
                self.parse(definition, &around, depth)?
            }
        })
    }

    fn define(
        &mut self,
        kind: &str,
        schema: &'a Value,
        around: &str,
        depth: usize,
    ) -> Result<Shape> {
        let namespace = schema["namespace"].as_str().unwrap_or(around);
        let name = full_name(text(&schema["name"])?, namespace);
        self.definitions
            .insert(name.clone(), (schema, around.to_owned()));
        if kind == "enum" {
            let mut symbols = Vec::new();
            for symbol in items(&schema["symbols"])? {
                symbols.push(text(symbol)?.to_owned());
            }
            return Ok(Shape::Enum(symbols));
        }
        if kind == "fixed" {
            let size = schema["size"]
                .as_u64()
                .filter(|size| *size <= LONGEST_FIXED as u64);
            let size =
                size.ok_or_else(|| unfit(format!("{name} has over {LONGEST_FIXED} bytes")))?;
            return Ok(Shape::Fixed(size as usize));
        }
        if self.enclosing.contains(&name) {
            return Err(unfit(format!(
                "{name} contains itself, which columns can't"
            )));
        }
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        self.enclosing.push(name.clone());
        let mut members = Vec::new();
        for field in items(&schema["fields"])? {
            let shape = self.parse(&field["type"], namespace, depth + 1)?;
            members.push((text(&field["name"])?.to_owned(), shape));
        }
        self.enclosing.pop();
        if members.is_empty() {
            return Ok(Shape::EmptyRecord);
        }
        Ok(Shape::Record(members))
    }

    fn union(&mut self, schemas: &'a [Value], namespace: &str, depth: usize) -> Result<Shape> {
        let mut null = None;
        let mut branches: Vec<(String, Shape)> = Vec::new();
        for (index, schema) in schemas.iter().enumerate() {
            let shape = self.parse(schema, namespace, depth + 1)?;
            if matches!(shape, Shape::Null) && null.is_none() {
                null = Some(index);
                continue;
            }
            let mut names = [schema, &schema["name"], &schema["type"]].into_iter();
            let full = names.find_map(Value::as_str).unwrap_or("branch");
            let mut name = full.rsplit('.').next().unwrap_or(full).to_owned();
            if branches.iter().any(|(earlier, _)| *earlier == name) {
                name = format!("{name}_{index}");
            }
            branches.push((name, shape));
        }
        if branches.len() > 1 {
            return Ok(Shape::Union { null, branches });
        }
        let value = Box::new(branches.pop().map_or(Shape::Null, |(_, shape)| shape));
        Ok(Shape::Optional { null, value })
    }
}

/// Applies the schema's logical type. One that is unknown or wrong is ignored, as Avro specifies.
fn logical(shape: Shape, schema: &Value) -> Result<Shape> {
    let local = |unit| Shape::Long(DataType::Timestamp(unit, None));
    let logical = match (schema["logicalType"].as_str().unwrap_or(""), &shape) {
        ("date", Shape::Int(_)) => Shape::Int(DataType::Date32),
        ("time-millis", Shape::Int(_)) => Shape::Int(DataType::Time32(TimeUnit::Millisecond)),
        ("time-micros", Shape::Long(_)) => Shape::Long(DataType::Time64(TimeUnit::Microsecond)),
        ("timestamp-millis", Shape::Long(_)) => Shape::Long(timestamp(TimeUnit::Millisecond)),
        ("timestamp-micros", Shape::Long(_)) => Shape::Long(timestamp(TimeUnit::Microsecond)),
        ("timestamp-nanos", Shape::Long(_)) => Shape::Long(timestamp(TimeUnit::Nanosecond)),
        ("local-timestamp-millis", Shape::Long(_)) => local(TimeUnit::Millisecond),
        ("local-timestamp-micros", Shape::Long(_)) => local(TimeUnit::Microsecond),
        ("local-timestamp-nanos", Shape::Long(_)) => local(TimeUnit::Nanosecond),
        ("uuid", Shape::Fixed(16)) => Shape::Uuid,
        ("duration", Shape::Fixed(12)) => Shape::Duration,
        ("big-decimal", Shape::Bytes) => Shape::BigDecimal,
        ("decimal", Shape::Bytes) => return Ok(decimal(schema, None)?.unwrap_or(shape)),
        ("decimal", &Shape::Fixed(size)) => {
            return Ok(decimal(schema, Some(size))?.unwrap_or(shape));
        }
        _ => return Ok(shape),
    };
    Ok(logical)
}

fn decimal(schema: &Value, size: Option<usize>) -> Result<Option<Shape>> {
    let precision = schema["precision"].as_u64().unwrap_or(0);
    let scale = schema.get("scale").map_or(Some(0), Value::as_u64);
    let Some(scale) = scale.filter(|scale| precision > 0 && *scale <= precision) else {
        return Ok(None);
    };
    if precision > u64::from(DIGITS_256) {
        return Err(unfit(format!(
            "a decimal has {precision} digits, and Arrow holds {DIGITS_256}"
        )));
    }
    Ok(Some(Shape::Decimal {
        size,
        precision: precision as u8,
        scale: scale as i8,
    }))
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        return name.trim_start_matches('.').to_owned();
    }
    format!("{namespace}.{name}")
}

fn text(value: &Value) -> Result<&str> {
    value
        .as_str()
        .ok_or_else(|| unfit("a name in it is not a string"))
}

fn items(value: &Value) -> Result<&Vec<Value>> {
    value
        .as_array()
        .ok_or_else(|| unfit("a list of fields or symbols is missing"))
}
