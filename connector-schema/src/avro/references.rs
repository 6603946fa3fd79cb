//! Makes a schema whole, by putting in it the types that it takes from other schemas.

use std::collections::{HashMap, HashSet};

use connector_base::Result;
use serde_json::{Map, Value};

use super::types::{defined_name, full_name, namespace_of, parse_json};
use crate::fault::unusable;

/// A whole schema is parsed as JSON again, and the parser takes nothing deeper.
const MAX_SCHEMA_DEPTH: usize = 128;

/// `text`, with each type of `references` defined where it is first used. Those are whole already.
pub(crate) fn inline_references(text: &str, references: &[(&str, &str)]) -> Result<String> {
    if references.is_empty() {
        return Ok(text.to_owned());
    }
    let mut inliner = Inliner::default();
    for (_, referred) in references {
        inliner.collect(&mut parse_json(referred)?, "")?;
    }
    let mut schema = parse_json(text)?;
    inliner.inline(&mut schema, "", 0)?;
    Ok(schema.to_string())
}

#[derive(Default)]
struct Inliner {
    /// The definitions in the other schemas, by full name.
    available: HashMap<String, Value>,
    /// The full names that the schema has defined so far.
    defined: HashSet<String>,
}

impl Inliner {
    fn collect(&mut self, schema: &mut Value, namespace: &str) -> Result<()> {
        let mut namespace = namespace.to_owned();
        if let Some(definition) = named_definition(schema) {
            let name = defined_name(definition, &namespace)?;
            namespace = namespace_of(&name).to_owned();
            // It keeps its own namespace wherever it is put.
            definition.insert("namespace".to_owned(), namespace.as_str().into());
            let copy = Value::Object(definition.clone());
            self.available.entry(name).or_insert(copy);
        }
        for inner in inner_types(schema) {
            self.collect(inner, &namespace)?;
        }
        Ok(())
    }

    fn inline(&mut self, schema: &mut Value, namespace: &str, depth: usize) -> Result<()> {
        if depth > MAX_SCHEMA_DEPTH {
            return Err(unusable("with its references it nests too deep"));
        }
        if let Some(definition) = schema
            .as_str()
            .and_then(|name| self.missing(name, namespace))
        {
            *schema = definition;
        }
        let mut namespace = namespace.to_owned();
        if let Some(definition) = named_definition(schema) {
            let name = defined_name(definition, &namespace)?;
            namespace = namespace_of(&name).to_owned();
            // Two references may each hold a type that they both refer to.
            if !self.defined.insert(name.clone()) {
                *schema = name.into();
            }
        }
        for inner in inner_types(schema) {
            self.inline(inner, &namespace, depth + 1)?;
        }
        Ok(())
    }

    /// The definition for `name`, if the schema hasn't got one yet and another has.
    fn missing(&self, name: &str, namespace: &str) -> Option<Value> {
        for candidate in [full_name(name, namespace), name.to_owned()] {
            if self.defined.contains(&candidate) {
                return None;
            }
            if let Some(definition) = self.available.get(&candidate) {
                return Some(definition.clone());
            }
        }
        None
    }
}

fn named_definition(schema: &mut Value) -> Option<&mut Map<String, Value>> {
    let is_named = matches!(
        schema["type"].as_str(),
        Some("record" | "error" | "enum" | "fixed")
    );
    schema.as_object_mut().filter(|_| is_named)
}

/// The types that stand directly in `schema`, in the order in which a parser meets them.
fn inner_types(schema: &mut Value) -> Vec<&mut Value> {
    let key = match schema["type"].as_str() {
        Some("record" | "error") => "fields",
        Some("array") => "items",
        Some("map") => "values",
        Some("enum" | "fixed") => return Vec::new(),
        _ => "type",
    };
    let inner = match schema {
        Value::Array(branches) => return branches.iter_mut().collect(),
        Value::Object(definition) => definition.get_mut(key),
        _ => None,
    };
    if key != "fields" {
        return inner.into_iter().collect();
    }
    let fields = inner.and_then(Value::as_array_mut).into_iter().flatten();
    fields.filter_map(|field| field.get_mut("type")).collect()
}
