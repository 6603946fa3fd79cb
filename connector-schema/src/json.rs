//! Values that are JSON: under a JSON Schema, or under a schema of Pulsar's.

use connector_base::Result;
use serde_json::value::RawValue;

use crate::{
    codec::Codec,
    datum::{Datum, NonFinite},
    fault::bad,
};

/// What a schema demands of JSON.
pub(crate) trait Rules: Send + Sync + 'static {
    fn validate(&self, json: &[u8]) -> Result<()>;
}

/// JSON can be read without its schema, so the rules hold only for what is written.
pub(crate) struct Json<R>(R);

impl<R: Rules> Json<R> {
    pub(crate) fn new(rules: R) -> Self {
        Self(rules)
    }
}

impl<R: Rules> Codec for Json<R> {
    fn check(&self, body: &[u8]) -> Result<()> {
        match serde_json::from_slice::<&RawValue>(body) {
            Ok(_) => Ok(()),
            Err(cause) => Err(bad("the value isn't JSON").with_source(cause)),
        }
    }

    fn validate(&self, body: &[u8]) -> Result<()> {
        self.0.validate(body)
    }

    fn write_json(&self, body: &[u8], out: &mut Vec<u8>) -> Result<()> {
        self.check(body)?;
        // A line break is white space wherever valid JSON has one, and would split a file's line.
        let on_one_line = body.iter().filter(|byte| !matches!(byte, b'\n' | b'\r'));
        out.extend(on_one_line);
        Ok(())
    }

    fn write_body(&self, datum: &Datum<'_>, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        datum.write_json(NonFinite::Refused, out)?;
        self.0.validate(&out[start..])
    }
}

/// JSON must fit the schema of another format, as Pulsar's must fit an Avro schema.
#[cfg(feature = "pulsar")]
pub(crate) struct Layout(pub(crate) std::sync::Arc<dyn Codec>);

#[cfg(feature = "pulsar")]
impl Rules for Layout {
    fn validate(&self, json: &[u8]) -> Result<()> {
        self.0.write_body(&Datum::from_json(json)?, &mut Vec::new())
    }
}

#[cfg(feature = "json-schema")]
pub(crate) use json_schema::JsonSchema;

#[cfg(feature = "json-schema")]
mod json_schema {
    use boon::{Compiler, Draft, SchemaIndex, Schemas, UrlLoader};
    use connector_base::Result;
    use reqwest::Url;
    use serde_json::Value;

    use super::Rules;
    use crate::fault::{bad, unusable};

    /// The address that a schema with no `$id` has, against which its references are resolved.
    const OWN_URL: &str = "registry://schemas/this-schema";
    /// A value can break a rule for each of its parts, so the list of them is cut to this length.
    const LONGEST_CAUSE: usize = 500;

    pub(crate) struct JsonSchema {
        schemas: Schemas,
        root: SchemaIndex,
    }

    impl JsonSchema {
        pub(crate) fn compile(text: &str, references: &[(&str, &str)]) -> Result<Self> {
            let parse = |text: &str| {
                serde_json::from_str::<Value>(text)
                    .map_err(|cause| unusable("it isn't JSON").with_source(cause))
            };
            let mut referred = Vec::new();
            for (name, text) in references {
                referred.push(((*name).to_owned(), parse(text)?));
            }
            let mut compiler = Compiler::new();
            // Confluent's serializers take a schema that names no draft for this one.
            compiler.set_default_draft(Draft::V7);
            compiler.use_loader(Box::new(References(referred)));
            let refusal = |cause: boon::CompileError| unusable(format!("{cause:#}"));
            compiler
                .add_resource(OWN_URL, parse(text)?)
                .map_err(refusal)?;
            let mut schemas = Schemas::new();
            let root = compiler.compile(OWN_URL, &mut schemas).map_err(refusal)?;
            Ok(Self { schemas, root })
        }
    }

    impl Rules for JsonSchema {
        fn validate(&self, json: &[u8]) -> Result<()> {
            let value: Value = serde_json::from_slice(json)
                .map_err(|cause| bad("the value isn't JSON").with_source(cause))?;
            let Err(error) = self.schemas.validate(&value, self.root) else {
                return Ok(());
            };
            // The first line only names the schema's address.
            let report = error.to_string();
            let lines: Vec<_> = report.lines().skip(1).map(str::trim).collect();
            let cause = lines.join(" ");
            let cause = &cause[..cause.floor_char_boundary(LONGEST_CAUSE)];
            Err(bad(format!("the value breaks its JSON Schema: {cause}")))
        }
    }

    /// Gives only the schemas that the registry names, so a `$ref` can reach no file or server.
    struct References(Vec<(String, Value)>);

    impl UrlLoader for References {
        fn load(&self, url: &str) -> Result<Value, Box<dyn std::error::Error>> {
            // A name may be relative, to an `$id` that only the compiler knows.
            let url = Url::parse(url)?;
            let is_at_url = |name: &str| {
                let relative = name.trim_start_matches("../").trim_start_matches("./");
                url.as_str() == name || url.path().ends_with(&format!("/{relative}"))
            };
            let matching = self.0.iter().filter(|(name, _)| is_at_url(name));
            match matching.max_by_key(|(name, _)| name.len()) {
                Some((_, schema)) => Ok(schema.clone()),
                None => Err("it isn't among the schema's references in the registry".into()),
            }
        }
    }
}
