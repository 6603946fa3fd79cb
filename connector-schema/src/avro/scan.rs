//! Passing over a value without building anything, and finding its time on the way.

use connector_base::{Result, Timestamp, config::TimeFormat};

use super::{
    binary::{Blocks, Input},
    types::{Avro, RecordType, Type},
};
use crate::fault::in_field;

impl Avro {
    /// Passes one value, and refuses it if it can't be read.
    #[inline]
    pub(super) fn skip(&self, value_type: &Type, input: &mut Input<'_>) -> Result<()> {
        match value_type {
            Type::Null => input.empty_value(),
            Type::Boolean => input.boolean().map(drop),
            Type::Int(_) => input.int().map(drop),
            Type::Long(_) => input.long().map(drop),
            Type::Float => input.float().map(drop),
            Type::Double => input.double().map(drop),
            Type::Bytes(_) => input.bytes().map(drop),
            Type::String => input.string().map(drop),
            Type::Fixed(fixed) => input.fixed(fixed.size).map(drop),
            Type::Enum(symbols) => input.choice(&symbols.symbols).map(drop),
            Type::Union(branches) => self.skip(self.get(*input.choice(branches)?), input),
            Type::Array(items) => self.skip_items(self.get(*items), false, input),
            Type::Map(values) => self.skip_items(self.get(*values), true, input),
            Type::Record(record) => self.skip_record(record, input),
        }
    }

    fn skip_items(&self, items: &Type, have_keys: bool, input: &mut Input<'_>) -> Result<()> {
        input.enter()?;
        let mut blocks = Blocks::default();
        while blocks.has_next(input)? {
            if have_keys {
                input.string()?;
            }
            self.skip(items, input)?;
        }
        input.leave();
        Ok(())
    }

    fn skip_record(&self, record: &RecordType, input: &mut Input<'_>) -> Result<()> {
        input.enter_record(record.fields.len())?;
        for field in &record.fields {
            self.skip(self.get(field.type_id), input)
                .map_err(|error| in_field(error, &field.name.own))?;
        }
        input.leave();
        Ok(())
    }

    /// Checks a body, and gives the time in the field at `path` if that takes no more work.
    ///
    /// `None` leaves the rest to a reading of the value as JSON: a path through an array or a map,
    /// a rare type, and the message for a field that holds no time.
    pub(crate) fn check_and_find_time(
        &self,
        body: &[u8],
        path: &str,
        format: Option<&TimeFormat>,
    ) -> Result<Option<Timestamp>> {
        let mut input = Input::new(body);
        let time = self.find_time(self.root(), path, format, &mut input)?;
        input.finish()?;
        Ok(time)
    }

    /// Passes one value. `path` leads from it to the time, and is empty if it is the time.
    fn find_time(
        &self,
        value_type: &Type,
        path: &str,
        format: Option<&TimeFormat>,
        input: &mut Input<'_>,
    ) -> Result<Option<Timestamp>> {
        /// Numbers that can only be Unix times in milliseconds.
        const SURELY_MILLIS: std::ops::Range<i64> = 1_000_000_000_000..1_900_000_000_000;
        Ok(match (value_type, path) {
            (Type::Union(branches), _) => {
                self.find_time(self.get(*input.choice(branches)?), path, format, input)?
            }
            (Type::Record(record), _) => self.find_time_in_record(record, path, format, input)?,
            (Type::Long(Some(temporal)), "") => temporal.timestamp(input.long()?),
            (Type::Int(Some(temporal)), "") => temporal.timestamp(input.int()?.into()),
            (Type::Long(None), "") => {
                let number = input.long()?;
                let is_clear = format.is_none() && SURELY_MILLIS.contains(&number);
                is_clear.then_some(Timestamp::from_millis(number))
            }
            (Type::String, "") => match format {
                Some(format) => format.read(input.string()?).ok(),
                None => input.string()?.parse().ok(),
            },
            _ => {
                self.skip(value_type, input)?;
                None
            }
        })
    }

    fn find_time_in_record(
        &self,
        record: &RecordType,
        path: &str,
        format: Option<&TimeFormat>,
        input: &mut Input<'_>,
    ) -> Result<Option<Timestamp>> {
        let (wanted, rest) = path.split_once('.').unwrap_or((path, ""));
        let mut time = None;
        input.enter_record(record.fields.len())?;
        for field in &record.fields {
            let field_type = self.get(field.type_id);
            let name_field = |error| in_field(error, &field.name.own);
            if field.name.own == wanted {
                let found = self.find_time(field_type, rest, format, input);
                time = found.map_err(name_field)?;
            } else {
                self.skip(field_type, input).map_err(name_field)?;
            }
        }
        input.leave();
        Ok(time)
    }
}
