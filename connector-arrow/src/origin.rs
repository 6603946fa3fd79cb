//! The columns for all of a record but its value.

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use connector_base::{Bytes, Record, Result, Timestamp};

use crate::builder::{Allowance, Builder, list, timestamp};

pub(crate) fn fields() -> Fields {
    let header = vec![
        Field::new("key", DataType::Binary, false),
        Field::new("value", DataType::Binary, true),
    ];
    Fields::from(vec![
        Field::new("_topic", DataType::Utf8, true),
        Field::new("_partition", DataType::Int64, true),
        Field::new("_offset", DataType::Int64, true),
        Field::new("_position", DataType::Utf8, true),
        Field::new("_server_time", timestamp(TimeUnit::Millisecond), true),
        Field::new("_event_time", timestamp(TimeUnit::Millisecond), true),
        Field::new("_key", DataType::Binary, true),
        Field::new(
            "_headers",
            list(DataType::Struct(header.into()), false),
            false,
        ),
    ])
}

/// Adds a row to `columns`, which are those of [`fields`].
pub(crate) fn push(
    record: &Record,
    columns: &mut [Builder],
    allowance: &mut Allowance,
) -> Result<()> {
    let [
        topic,
        partition,
        offset,
        position,
        server_time,
        event_time,
        key,
        headers,
    ] = columns
    else {
        unreachable!("the origin has eight columns")
    };
    let origin = record.origin();
    let topic_name = origin.map(|origin| origin.topic());
    let number = origin.and_then(|origin| origin.offset());
    // Only a position that is no number needs its text.
    let position_text = origin
        .filter(|_| number.is_none())
        .map(|origin| origin.position().to_string());
    allowance
        .spend(topic_name.map_or(0, str::len) + position_text.as_ref().map_or(0, String::len))?;

    push_bytes(topic, topic_name.map(str::as_bytes));
    push_number(
        partition,
        origin.and_then(|origin| origin.partition()).map(i64::from),
    );
    push_number(offset, number);
    push_bytes(position, position_text.as_ref().map(String::as_bytes));
    let stamped = origin.and_then(|origin| origin.server_timestamp());
    push_number(server_time, stamped.map(Timestamp::as_millis));
    push_number(event_time, record.timestamp().map(Timestamp::as_millis));
    push_bytes(key, record.key().map(Bytes::as_ref));
    for header in record.headers() {
        let parts = headers.next_item(allowance)?.fields();
        parts[0].push_bytes(header.key());
        push_bytes(&mut parts[1], header.value().map(Bytes::as_ref));
    }
    headers.end_items();
    Ok(())
}

pub(crate) fn push_bytes(column: &mut Builder, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => column.push_bytes(bytes),
        None => column.push_null(),
    }
}

fn push_number(column: &mut Builder, number: Option<i64>) {
    match number {
        Some(number) => column.push_number(number),
        None => column.push_null(),
    }
}
