//! JSON under a JSON Schema as columns. Whatever the schema doesn't give one type stays JSON text.

use std::fmt;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use connector_base::Result;
use connector_schema::Schema;
use jiff::fmt::temporal::Pieces;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::{Decoder, LONE_COLUMN, Unfolding, in_field, invalid, time_in, unfit};
use crate::builder::{Allowance, Builder, list, timestamp};

/// The column for an object's members that the schema allows and doesn't name.
const OTHERS: &str = "_others";

pub(crate) struct Json(Node);

struct Node {
    kind: Kind,
    is_nullable: bool,
}

enum Kind {
    Text,
    Time(TimeUnit),
    Integer,
    Number,
    Boolean,
    Array(Box<Node>),
    /// Its members are sorted by name.
    Object {
        members: Vec<(String, Node)>,
        is_open: bool,
    },
    Any,
}

impl Json {
    pub(crate) fn new(schema: &Schema, time_unit: TimeUnit) -> Result<Self> {
        let root: Value = serde_json::from_str(schema.text()).map_err(unfit)?;
        let mut mapper = Mapper {
            root: &root,
            time_unit,
            followed: vec!["#"],
            unfolding: Unfolding::default(),
        };
        Ok(Self(mapper.node(&root, 0)?))
    }
}

impl Decoder for Json {
    fn fields(&self) -> Fields {
        match self.0.data_type() {
            DataType::Struct(fields) => fields,
            lone => vec![Field::new(LONE_COLUMN, lone, self.0.is_nullable)].into(),
        }
    }

    fn decode(
        &mut self,
        body: &[u8],
        columns: &mut [Builder],
        allowance: &mut Allowance,
    ) -> Result<()> {
        let json: &RawValue = serde_json::from_slice(body)?;
        match &self.0.kind {
            Kind::Object { members, is_open } => {
                push_object(json.get(), members, *is_open, columns, allowance)
            }
            _ => self.0.push(json.get(), &mut columns[0], allowance),
        }
    }
}

struct Mapper<'a> {
    root: &'a Value,
    time_unit: TimeUnit,
    /// The references that are being unfolded.
    followed: Vec<&'a str>,
    unfolding: Unfolding,
}

impl<'a> Mapper<'a> {
    fn node(&mut self, schema: &'a Value, depth: usize) -> Result<Node> {
        self.unfolding.count(depth)?;
        let any = Node {
            kind: Kind::Any,
            is_nullable: true,
        };
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference
                .strip_prefix('#')
                .and_then(|path| self.root.pointer(path));
            let Some(target) = target.filter(|_| !self.followed.contains(&reference)) else {
                return Ok(any);
            };
            self.followed.push(reference);
            let node = self.node(target, depth + 1)?;
            self.followed.pop();
            return Ok(node);
        }
        if let Some(choices) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
            let others: Vec<_> = choices
                .iter()
                .filter(|each| each["type"] != "null")
                .collect();
            let [only] = others[..] else {
                return Ok(any);
            };
            let mut node = self.node(only, depth + 1)?;
            node.is_nullable |= choices.len() > 1;
            return Ok(node);
        }
        let mut types: Vec<_> = match &schema["type"] {
            Value::Array(types) => types.iter().filter_map(Value::as_str).collect(),
            other => other.as_str().into_iter().collect(),
        };
        let is_nullable = types.contains(&"null");
        types.retain(|name| *name != "null");
        let is_tuple = schema.get("prefixItems").is_some();
        let kind = match types[..] {
            ["string"] if schema["format"] == "date-time" => Kind::Time(self.time_unit),
            ["string"] => Kind::Text,
            ["integer"] => Kind::Integer,
            ["number"] => Kind::Number,
            ["boolean"] => Kind::Boolean,
            ["array"] if !is_tuple => Kind::Array(self.node(&schema["items"], depth + 1)?.into()),
            ["object"] => match self.object(schema, depth)? {
                Some(object) => object,
                None => return Ok(any),
            },
            _ => return Ok(any),
        };
        Ok(Node { kind, is_nullable })
    }

    fn object(&mut self, schema: &'a Value, depth: usize) -> Result<Option<Kind>> {
        let Some(properties) = schema["properties"]
            .as_object()
            .filter(|all| !all.is_empty())
        else {
            return Ok(None);
        };
        let is_open =
            schema["additionalProperties"] != false || schema.get("patternProperties").is_some();
        if is_open && properties.contains_key(OTHERS) {
            return Err(unfit(format!("it has a property called {OTHERS}")));
        }
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        let mut members = Vec::new();
        for (name, property) in properties {
            let mut node = self.node(property, depth + 1)?;
            node.is_nullable |= !required.iter().any(|each| each == name);
            members.push((name.clone(), node));
        }
        members.sort_by(|one, another| one.0.cmp(&another.0));
        Ok(Some(Kind::Object { members, is_open }))
    }
}

impl Node {
    fn data_type(&self) -> DataType {
        match &self.kind {
            Kind::Text | Kind::Any => DataType::Utf8,
            Kind::Time(unit) => timestamp(*unit),
            Kind::Integer => DataType::Int64,
            Kind::Number => DataType::Float64,
            Kind::Boolean => DataType::Boolean,
            Kind::Array(item) => list(item.data_type(), item.is_nullable),
            Kind::Object { members, is_open } => {
                let mut fields = Vec::new();
                for (name, node) in members {
                    fields.push(Field::new(name, node.data_type(), node.is_nullable));
                }
                if *is_open {
                    fields.push(Field::new(OTHERS, DataType::Utf8, true));
                }
                DataType::Struct(fields.into())
            }
        }
    }

    /// `json` is one whole value, with no space around it.
    fn push(&self, json: &str, column: &mut Builder, allowance: &mut Allowance) -> Result<()> {
        if json == "null" {
            if !self.is_nullable {
                return Err(invalid("it is null or missing"));
            }
            column.push_null();
            return Ok(());
        }
        match &self.kind {
            Kind::Any => column.push_bytes(json.as_bytes()),
            Kind::Text => column.push_bytes(serde_json::from_str::<String>(json)?.as_bytes()),
            Kind::Time(unit) => {
                let time = nanoseconds(&serde_json::from_str::<String>(json)?)?;
                column.push_number(time_in(*unit, time)?);
            }
            Kind::Integer => column.push_number(integer(json)?),
            Kind::Number => column.push_number(double(json)?),
            Kind::Boolean => column.push_flag(serde_json::from_str(json)?),
            Kind::Array(item) => {
                for each in serde_json::from_str::<Vec<&RawValue>>(json)? {
                    item.push(each.get(), column.next_item(allowance)?, allowance)?;
                }
                column.end_items();
            }
            Kind::Object { members, is_open } => {
                push_object(json, members, *is_open, column.fields(), allowance)?;
            }
        }
        Ok(())
    }
}

fn push_object(
    json: &str,
    members: &[(String, Node)],
    is_open: bool,
    columns: &mut [Builder],
    allowance: &mut Allowance,
) -> Result<()> {
    let Entries(entries) = serde_json::from_str(json)?;
    let mut values = vec![None; members.len()];
    let mut others = Vec::new();
    for (name, value) in entries {
        match members.binary_search_by(|(member, _)| member.cmp(&name)) {
            Ok(index) if values[index].is_none() => values[index] = Some(value.get()),
            Ok(_) => return Err(invalid(format!("it has {name:?} twice"))),
            Err(_) if is_open => others.push(format!("{}:{value}", Value::String(name))),
            Err(_) => {
                return Err(invalid(format!(
                    "it has \"{name:.80}\", which the schema lacks"
                )));
            }
        }
    }
    for (index, (name, node)) in members.iter().enumerate() {
        let pushed = node.push(
            values[index].unwrap_or("null"),
            &mut columns[index],
            allowance,
        );
        pushed.map_err(|error| in_field(error, name))?;
    }
    if is_open {
        let column = &mut columns[members.len()];
        if others.is_empty() {
            column.push_null();
        } else {
            column.push_bytes(format!("{{{}}}", others.join(",")).as_bytes());
        }
    }
    Ok(())
}

/// Since 1970. It goes by way of the civil time, since jiff's instants end before 9999-12-31.
fn nanoseconds(text: &str) -> Result<i128> {
    let wrong = || invalid(format!("\"{text:.80}\" is no date and time with an offset"));
    let pieces = Pieces::parse(text).map_err(|_| wrong())?;
    let time = pieces.time().ok_or_else(wrong)?;
    let offset = pieces.to_numeric_offset().ok_or_else(wrong)?;
    let epoch = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0);
    let local = pieces.date().to_datetime(time).duration_since(epoch);
    Ok(local.as_nanos() - i128::from(offset.seconds()) * 1_000_000_000)
}

fn integer(json: &str) -> Result<i64> {
    if let Ok(whole) = json.parse() {
        return Ok(whole);
    }
    // JSON Schema also counts 1.0 and 1e3, which a double tells exactly up to this size.
    match double(json) {
        Ok(number) if number.fract() == 0.0 && number.abs() < 1e15 => Ok(number as i64),
        _ => Err(invalid(format!("{json:.80} is not an integer of 64 bits"))),
    }
}

/// Refuses a number unless its double, written in short or with as many digits, is the same number.
fn double(json: &str) -> Result<f64> {
    let changed = || invalid(format!("{json:.80} is not a number that a double holds"));
    let number: f64 = json.parse().map_err(|_| changed())?;
    let digits = significant_digits(json);
    // A double has at most 767 of them.
    let decimals = digits.len().clamp(1, 800) - 1;
    let spellings = [format!("{number:e}"), format!("{number:.decimals$e}")];
    if !number.is_finite()
        || spellings
            .iter()
            .all(|each| significant_digits(each) != digits)
    {
        return Err(changed());
    }
    Ok(number)
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
    let digits: String = mantissa.chars().filter(char::is_ascii_digit).collect();
    digits.trim_matches('0').to_owned()
}

/// An object's members in order. A map would drop one whose name is repeated.
struct Entries<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Entries<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(entry) = members.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
