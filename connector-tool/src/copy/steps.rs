//! What is done to each record on its way.

use connector_base::{
    Bytes, Error, JsonField, Pipeline, Record, Result, Timestamp, Watermarks, async_trait,
    decode::{Decoder, Fetched},
};
use connector_file::{FilePosition, FileSource};

use super::aside::Aside;
use crate::command_line::CopyArgs;

pub fn watermarks(args: &CopyArgs) -> Watermarks {
    let time = &args.time;
    let mut watermarks = Watermarks::out_of_order(time.out_of_order.unwrap_or_default());
    if let Some(drift) = time.max_drift {
        watermarks = watermarks.max_drift(drift);
    }
    if let Some(timeout) = time.idle_timeout {
        watermarks = watermarks.idle_after(timeout);
    }
    if let Some(limit) = time.future_limit {
        watermarks = watermarks.future_limit(limit.0);
    }
    match time_field(args) {
        None => watermarks,
        Some(field) => watermarks.time_from(TimeField {
            field,
            sets_aside: args.recovery.bad_records.is_some(),
        }),
    }
}

/// Reads `--time-field`.
struct TimeField {
    field: JsonField,
    sets_aside: bool,
}

#[async_trait]
impl Decoder for TimeField {
    type Output = ();
    type Prepared = ();

    async fn prepare(&self, _: &Fetched<'_>) -> Result<()> {
        Ok(())
    }

    fn decode(&self, _: &mut (), record: &Record) -> Result<((), Option<Timestamp>)> {
        let time = self.field.time(record);
        if !self.sets_aside {
            return Ok(((), time.map_err(with_advice)?));
        }
        // A record may be fetched twice, so it is set aside later, when its turn comes.
        let time = time.ok().flatten();
        Ok(((), time.filter(|_| FileSource::bad_line(record).is_none())))
    }
}

/// `--time-field`, if the values are JSON at the source. Otherwise their decoder reads it.
fn time_field(args: &CopyArgs) -> Option<JsonField> {
    if args.reads_by_schema() {
        return None;
    }
    let field = JsonField::new(args.time.time_field.as_ref()?);
    Some(match &args.time.time_format {
        Some(format) => field.time_format(format.clone()),
        None => field,
    })
}

/// Adds the step that gives keys and sets bad records aside, unless there is nothing for it to do.
pub fn prepare(pipeline: Pipeline, args: &CopyArgs, aside: Option<Aside>) -> Pipeline {
    let time = time_field(args);
    let key = args.writing.key_field.as_ref().map(JsonField::new);
    match (aside, key) {
        (None, None) => pipeline,
        (None, Some(key)) => pipeline.try_map(move |record| match key.key(&record) {
            Ok(key) => Ok(with_key(record, key)),
            Err(error) => Err(with_advice(error).context(place_of(&record))),
        }),
        (Some(aside), key) => pipeline.try_flat_map(move |record| {
            if let Some(cause) = FileSource::bad_line(&record) {
                return aside.put(&record, cause).map(|()| None);
            }
            match read_fields(&record, time.as_ref(), key.as_ref()) {
                Ok(key) => Ok(Some(with_key(record, key))),
                Err(cause) => aside.put(&record, cause).map(|()| None),
            }
        }),
    }
}

/// Gives the record's key, or else the reason why it has no key or no time.
fn read_fields(
    record: &Record,
    time: Option<&JsonField>,
    key: Option<&JsonField>,
) -> Result<Option<Bytes>> {
    if let (Some(field), None) = (time, record.timestamp()) {
        field.time(record)?;
    }
    match key {
        Some(field) => field.key(record),
        None => Ok(record.key().cloned()),
    }
}

fn with_key(record: Record, key: Option<Bytes>) -> Record {
    match key {
        Some(key) => record.with_key(key),
        None => record.without_key(),
    }
}

/// Undoes what `--time-field` did to the timestamp, which in a mirror serves only to align.
pub fn with_server_timestamp(record: Record) -> Record {
    let time = record.origin().and_then(|origin| origin.server_timestamp());
    record.with_timestamp(time)
}

pub fn with_advice(error: Error) -> Error {
    Error::new(
        error.kind(),
        format!("{error:#} (to set such records aside and go on, add --bad-records FILE)"),
    )
}

/// The split and position of `record`, as the connectors' own errors give them.
pub fn place_of(record: &Record) -> String {
    let Some((split, position)) = record.split().zip(record.position()) else {
        return "a record".into();
    };
    let word = if record.position_as::<FilePosition>().is_some() {
        "line"
    } else {
        "position"
    };
    format!("{split}: {word} {position}")
}
