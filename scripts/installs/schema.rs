//! Registers a schema, writes a value in it, and reads that back by its id.

use connector_schema::{Definition, Encoder, Format, Registry, base::Result, unframe};

const ORDER: &str =
    r#"{"type": "record", "name": "Order", "fields": [{"name": "cents", "type": "long"}]}"#;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("CONNECTOR_TEST_REGISTRY").expect("a registry's URL");
    let definition = Definition::new(Format::Avro, ORDER);
    let registry = Registry::new(&url)?;
    let schema = registry.register("orders-value", &definition).await?;
    let value = Encoder::new(schema).encode_json(br#"{"cents": 250}"#)?;

    let (id, body) = unframe(&value)?;
    // Avro writes 250 as the varint of 500.
    assert_eq!(body, [0xf4, 0x03]);
    // A new client has nothing cached, so the schema comes from the server.
    let schema = Registry::new(&url)?.schema(id).await?;
    let mut json = Vec::new();
    schema.to_json(body, &mut json)?;
    assert_eq!(json, br#"{"cents":250}"#);
    Ok(())
}
