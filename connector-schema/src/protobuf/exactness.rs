//! Finds what Protobuf's mapping to and from JSON would silently change or drop.

use std::borrow::Cow;

use connector_base::Result;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, ReflectMessage, Value};

use super::undecodable;
use crate::{
    datum::Datum,
    fault::{MAX_DEPTH, bad, in_field, too_deep},
};

const ANY: &str = "google.protobuf.Any";

/// Refuses a message that has a field which its own schema lacks, as when bytes are left over.
pub(super) fn check_message(message: &DynamicMessage, depth: usize) -> Result<()> {
    // The decoder's own limit starts afresh within each `Any`.
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    let descriptor = message.descriptor();
    if let Some(unknown) = message.unknown_fields().next() {
        let name = descriptor.full_name();
        let number = unknown.number();
        return Err(bad(format!(
            "bytes are left over: the value has a field {number}, which {name} lacks in the schema"
        )));
    }
    if descriptor.full_name() == ANY {
        return check_any(message, depth);
    }
    let is_wrapper = matches!(
        descriptor.full_name(),
        "google.protobuf.FloatValue" | "google.protobuf.DoubleValue"
    );
    for (field, value) in message.fields() {
        let is_finite = match value {
            Value::F32(number) => number.is_finite(),
            Value::F64(number) => number.is_finite(),
            _ => true,
        };
        if is_wrapper && !is_finite {
            return Err(bad("a wrapped NaN or infinity would be null in JSON"));
        }
        check_value(value, depth).map_err(|error| in_field(error, field.name()))?;
    }
    for (_, value) in message.extensions() {
        check_value(value, depth)?;
    }
    Ok(())
}

fn check_value(value: &Value, depth: usize) -> Result<()> {
    match value {
        Value::Message(message) => check_message(message, depth + 1),
        Value::List(items) => items.iter().try_for_each(|item| check_value(item, depth)),
        Value::Map(entries) => entries
            .values()
            .try_for_each(|item| check_value(item, depth)),
        _ => Ok(()),
    }
}

/// An `Any` of a type that the schema lacks has no JSON form, and is refused when it is printed.
fn check_any(any: &DynamicMessage, depth: usize) -> Result<()> {
    let url = any.get_field_by_name("type_url");
    let value = any.get_field_by_name("value");
    let url = url.as_deref().and_then(Value::as_str).unwrap_or_default();
    if let Some(descriptor) = message_at(&any.descriptor(), url)
        && let Some(bytes) = value.as_deref().and_then(Value::as_bytes)
    {
        let inner = DynamicMessage::decode(descriptor, bytes.clone()).map_err(undecodable)?;
        check_message(&inner, depth + 1)?;
    }
    Ok(())
}

fn message_at(any: &MessageDescriptor, type_url: &str) -> Option<MessageDescriptor> {
    let (_, name) = type_url.rsplit_once('/')?;
    any.parent_pool().get_message_by_name(name)
}

/// Refuses a number in `datum` that its field would round. Any other misfit is the mapping's to find.
pub(super) fn check_numbers(datum: &Datum<'_>, kind: &Kind) -> Result<()> {
    match (datum, kind) {
        (Datum::List(items), _) => items.iter().try_for_each(|item| check_numbers(item, kind)),
        (Datum::Object(members), Kind::Message(message)) => check_members(members, message),
        (Datum::Variant(name, value), Kind::Message(message)) => check_member(name, value, message),
        _ if !datum.is_number() || can_hold(kind, datum) => Ok(()),
        _ => Err(bad(format!(
            "its Protobuf type can't hold {}",
            datum.describe()
        ))),
    }
}

fn check_members(members: &[(Cow<'_, str>, Datum<'_>)], message: &MessageDescriptor) -> Result<()> {
    let mut message = message.clone();
    if message.full_name() == ANY
        && let Some((_, Datum::Text(url))) = members.iter().find(|(name, _)| name == "@type")
        && let Some(inner) = message_at(&message, url)
    {
        message = inner;
    }
    for (name, value) in members {
        check_member(name, value, &message)?;
    }
    Ok(())
}

fn check_member(name: &str, value: &Datum<'_>, message: &MessageDescriptor) -> Result<()> {
    let by_json_name = || message.get_field_by_json_name(name);
    let kind = if message.is_map_entry() {
        message.map_entry_value_field().kind()
    } else if is_free_json(message) {
        Kind::Message(message.clone())
    } else if let Some(field) = message.get_field_by_name(name).or_else(by_json_name) {
        field.kind()
    } else {
        return Ok(());
    };
    check_numbers(value, &kind).map_err(|error| in_field(error, name))
}

/// Whether the message stands for any JSON, in which each number is a double.
fn is_free_json(message: &MessageDescriptor) -> bool {
    matches!(
        message.full_name(),
        "google.protobuf.Struct" | "google.protobuf.Value" | "google.protobuf.ListValue"
    )
}

fn can_hold(kind: &Kind, number: &Datum<'_>) -> bool {
    match kind {
        Kind::Float => number.to_float().is_some(),
        Kind::Double => number.to_double().is_some(),
        Kind::Message(message) if is_free_json(message) => number.to_double().is_some(),
        Kind::Message(wrapper) => {
            match wrapper.get_field_by_name("value").map(|field| field.kind()) {
                Some(Kind::Message(_)) | None => true,
                Some(wrapped) => can_hold(&wrapped, number),
            }
        }
        // The mapping reads any other number through a double.
        _ => match (number, number.to_integer()) {
            (Datum::Integer(_), Some(whole)) => {
                i64::try_from(whole).is_ok() || u64::try_from(whole).is_ok()
            }
            (_, Some(whole)) => whole.unsigned_abs() <= 1 << 53,
            (_, None) => false,
        },
    }
}
