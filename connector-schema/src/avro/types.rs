//! An Avro schema as a table of types, in which a type can refer to itself.

use std::collections::HashMap;

use connector_base::{Error, Result};
use serde_json::{Map, Value};

use super::logical::{Decimal, Temporal};
use crate::fault::{shown, unusable};

pub(crate) struct Avro {
    types: Vec<Type>,
    root: TypeId,
}

/// A type's place in its schema's table.
#[derive(Clone, Copy)]
pub(super) struct TypeId(usize);

pub(super) enum Type {
    Null,
    Boolean,
    Int(Option<Temporal>),
    Long(Option<Temporal>),
    Float,
    Double,
    Bytes(Option<Decimal>),
    String,
    Fixed(Fixed),
    Enum(Enum),
    Array(TypeId),
    Map(TypeId),
    /// None of its branches is a union.
    Union(Vec<TypeId>),
    Record(RecordType),
}

pub(super) struct Fixed {
    pub(super) name: Name,
    pub(super) size: usize,
    pub(super) decimal: Option<Decimal>,
}

pub(super) struct Enum {
    pub(super) name: Name,
    pub(super) symbols: Vec<String>,
    /// What a reader takes a symbol that it lacks for.
    pub(super) default: Option<String>,
}

pub(super) struct RecordType {
    pub(super) name: Name,
    pub(super) fields: Vec<Field>,
}

pub(super) struct Field {
    pub(super) name: Name,
    pub(super) type_id: TypeId,
    /// As JSON.
    pub(super) default: Option<String>,
    /// The name as a JSON string, and a colon.
    pub(super) json_key: String,
}

/// The name of a field or a type, with no namespace: versions of a schema are matched without it.
pub(super) struct Name {
    pub(super) own: String,
    aliases: Vec<String>,
}

impl Name {
    /// Whether a reader's field or type of this name stands for the one that a writer calls `name`.
    pub(super) fn stands_for(&self, name: &Self) -> bool {
        self.own == name.own || self.aliases.contains(&name.own)
    }
}

impl Type {
    /// What a schema calls it.
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int(_) => "int",
            Self::Long(_) => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes(_) => "bytes",
            Self::String => "string",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Fixed(Fixed { name, .. })
            | Self::Enum(Enum { name, .. })
            | Self::Record(RecordType { name, .. }) => &name.own,
        }
    }
}

impl Avro {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser::default();
        let root = parser.parse(&parse_json(text)?, "")?;
        let types = parser.types;
        Ok(Self { types, root })
    }

    #[inline]
    pub(super) fn root(&self) -> &Type {
        self.get(self.root)
    }

    #[inline]
    pub(super) fn get(&self, id: TypeId) -> &Type {
        &self.types[id.0]
    }
}

/// The parser of JSON limits how deep a schema nests, and so how deep ours recurses.
pub(super) fn parse_json(text: &str) -> Result<Value> {
    serde_json::from_str(text).map_err(|cause| unusable("it isn't JSON").with_source(cause))
}

/// The full name of a type that is called `name` within `namespace`.
pub(super) fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        return name.trim_start_matches('.').to_owned();
    }
    format!("{namespace}.{name}")
}

/// The full name of the type that `definition` defines within `namespace`.
pub(super) fn defined_name(definition: &Map<String, Value>, namespace: &str) -> Result<String> {
    let own_namespace = definition.get("namespace").and_then(Value::as_str);
    let name = text_of(definition, "name")?;
    Ok(full_name(name, own_namespace.unwrap_or(namespace)))
}

pub(super) fn namespace_of(full_name: &str) -> &str {
    full_name
        .rsplit_once('.')
        .map_or("", |(namespace, _)| namespace)
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    /// By full name.
    named: HashMap<String, TypeId>,
}

impl Parser {
    fn parse(&mut self, schema: &Value, namespace: &str) -> Result<TypeId> {
        match schema {
            Value::String(name) => self.parse_name(name, &Map::new(), namespace),
            Value::Array(branches) => self.parse_union(branches, namespace),
            Value::Object(definition) => self.parse_definition(definition, namespace),
            other => Err(unusable(format!("{other} is no type"))),
        }
    }

    /// A logical type that is unknown or doesn't fit is ignored, as the specification says.
    fn parse_name(
        &mut self,
        name: &str,
        attributes: &Map<String, Value>,
        namespace: &str,
    ) -> Result<TypeId> {
        let primitive = match name {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" => Type::Int(Temporal::of_int(attributes)),
            "long" => Type::Long(Temporal::of_long(attributes)),
            "float" => Type::Float,
            "double" => Type::Double,
            "bytes" => Type::Bytes(Decimal::of(attributes)),
            "string" => Type::String,
            _ => {
                let in_namespace = self.named.get(&full_name(name, namespace));
                let found = in_namespace.or_else(|| self.named.get(name)).copied();
                return found
                    .ok_or_else(|| unusable(format!("the type {} isn't defined", shown(name))));
            }
        };
        Ok(self.add(primitive))
    }

    fn parse_union(&mut self, branches: &[Value], namespace: &str) -> Result<TypeId> {
        let mut ids = Vec::new();
        for branch in branches {
            let id = self.parse(branch, namespace)?;
            if matches!(self.types[id.0], Type::Union(_)) {
                return Err(unusable("a union can't be a branch of another"));
            }
            ids.push(id);
        }
        Ok(self.add(Type::Union(ids)))
    }

    fn parse_definition(
        &mut self,
        definition: &Map<String, Value>,
        namespace: &str,
    ) -> Result<TypeId> {
        let kind = required(definition, "type")?;
        match kind.as_str() {
            None => self.parse(kind, namespace),
            Some("array") => {
                let items = self.parse(required(definition, "items")?, namespace)?;
                Ok(self.add(Type::Array(items)))
            }
            Some("map") => {
                let values = self.parse(required(definition, "values")?, namespace)?;
                Ok(self.add(Type::Map(values)))
            }
            Some(kind @ ("record" | "error" | "enum" | "fixed")) => {
                self.parse_named(kind, definition, namespace)
            }
            Some(name) => self.parse_name(name, definition, namespace),
        }
    }

    fn parse_named(
        &mut self,
        kind: &str,
        definition: &Map<String, Value>,
        namespace: &str,
    ) -> Result<TypeId> {
        let full_name = defined_name(definition, namespace)?;
        // It has its place before its fields are parsed, since they may refer to it. A type that is
        // defined again, as Pulsar's clients do, takes the name over.
        let id = self.add(Type::Null);
        self.named.insert(full_name.clone(), id);
        let name = Name {
            own: without_namespace(&full_name).to_owned(),
            aliases: aliases_of(definition),
        };
        let parsed = match kind {
            "enum" => Type::Enum(parse_enum(name, definition)?),
            "fixed" => Type::Fixed(parse_fixed(name, definition)?),
            _ => {
                let fields = self.parse_fields(definition, namespace_of(&full_name))?;
                Type::Record(RecordType { name, fields })
            }
        };
        self.types[id.0] = parsed;
        Ok(id)
    }

    fn parse_fields(&mut self, record: &Map<String, Value>, namespace: &str) -> Result<Vec<Field>> {
        let mut fields: Vec<Field> = Vec::new();
        for field in list_of(record, "fields")? {
            let field = field.as_object().ok_or_else(|| malformed("fields"))?;
            let own = text_of(field, "name")?;
            if fields.iter().any(|earlier| earlier.name.own == own) {
                return Err(unusable(format!("two fields are named {}", shown(own))));
            }
            let type_id = required(field, "type").and_then(|kind| self.parse(kind, namespace));
            fields.push(Field {
                name: Name {
                    own: own.to_owned(),
                    aliases: aliases_of(field),
                },
                type_id: type_id.map_err(|error| error.context(format!("field {}", shown(own))))?,
                default: field.get("default").map(Value::to_string),
                json_key: format!("{}:", Value::from(own)),
            });
        }
        Ok(fields)
    }

    fn add(&mut self, parsed: Type) -> TypeId {
        self.types.push(parsed);
        TypeId(self.types.len() - 1)
    }
}

fn parse_enum(name: Name, definition: &Map<String, Value>) -> Result<Enum> {
    let mut symbols = Vec::new();
    for symbol in list_of(definition, "symbols")? {
        let symbol = symbol.as_str().ok_or_else(|| malformed("symbols"))?;
        symbols.push(symbol.to_owned());
    }
    let default = definition.get("default").and_then(Value::as_str);
    Ok(Enum {
        name,
        symbols,
        default: default.map(str::to_owned),
    })
}

fn parse_fixed(name: Name, definition: &Map<String, Value>) -> Result<Fixed> {
    let size = required(definition, "size")?.as_u64();
    let size = size.and_then(|size| usize::try_from(size).ok());
    Ok(Fixed {
        name,
        size: size.ok_or_else(|| malformed("size"))?,
        decimal: Decimal::of(definition),
    })
}

fn without_namespace(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, own)| own)
}

fn aliases_of(definition: &Map<String, Value>) -> Vec<String> {
    let aliases = definition.get("aliases").and_then(Value::as_array);
    let names = aliases.into_iter().flatten().filter_map(Value::as_str);
    names
        .map(|name| without_namespace(name).to_owned())
        .collect()
}

fn required<'a>(definition: &'a Map<String, Value>, key: &str) -> Result<&'a Value> {
    let value = definition.get(key);
    value.ok_or_else(|| unusable(format!("a definition has no {key:?}")))
}

fn text_of<'a>(definition: &'a Map<String, Value>, key: &str) -> Result<&'a str> {
    let text = required(definition, key)?.as_str();
    text.ok_or_else(|| malformed(key))
}

fn list_of<'a>(definition: &'a Map<String, Value>, key: &str) -> Result<&'a Vec<Value>> {
    let list = required(definition, key)?.as_array();
    list.ok_or_else(|| malformed(key))
}

fn malformed(key: &str) -> Error {
    unusable(format!("a definition's {key:?} is malformed"))
}
