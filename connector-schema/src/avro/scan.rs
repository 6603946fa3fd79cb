//! Passing over a value without building anything, and finding its time on the way.

use connector_base::{Result, Timestamp, config::TimeFormat};

use super::{
    binary::{Blocks, Input},
    types::{Avro, Field, RecordType, Type, TypeId},
};
use crate::fault::in_field;

impl Avro {
    /// Passes one value, and refuses it if it can't be read.
    ///
    /// It is part of each loop over fields or items, so only a value with parts costs a call.
    #[inline(always)]
    pub(super) fn skip(&self, value_type: &Type, input: &mut Input<'_>) -> Result<()> {
        match value_type {
            Type::Null => input.empty_value(),
            Type::Boolean => input.boolean().map(drop),
            Type::Int(_) => input.int().map(drop),
            Type::Long(_) => input.long().map(drop),
            Type::Float => input.float().map(drop),
            Type::Double => input.double().map(drop),
            Type::Bytes(_) => input.bytes().map(drop),
            Type::String => input.skip_string(),
            Type::Fixed(fixed) => input.fixed(fixed.size).map(drop),
            Type::Enum(symbols) => input.choice(&symbols.symbols).map(drop),
            Type::Union(branches) => self.skip_union(branches, input),
            Type::Array(items) => self.skip_items(self.get(*items), false, input),
            Type::Map(values) => self.skip_items(self.get(*values), true, input),
            Type::Record(record) => self.skip_record(record, input),
        }
    }

    fn skip_union(&self, branches: &[TypeId], input: &mut Input<'_>) -> Result<()> {
        self.skip(self.get(*input.choice(branches)?), input)
    }

    fn skip_items(&self, items: &Type, have_keys: bool, input: &mut Input<'_>) -> Result<()> {
        input.enter()?;
        let mut blocks = Blocks::default();
        while blocks.has_next(input)? {
            if have_keys {
                input.skip_string()?;
            }
            self.skip(items, input)?;
        }
        input.leave();
        Ok(())
    }

    fn skip_record(&self, record: &RecordType, input: &mut Input<'_>) -> Result<()> {
        input.enter_record(record.fields.len())?;
        self.skip_fields(&record.fields, input)?;
        input.leave();
        Ok(())
    }

    fn skip_fields(&self, fields: &[Field], input: &mut Input<'_>) -> Result<()> {
        for field in fields {
            self.skip(self.get(field.type_id), input)
                .map_err(|error| in_field(error, &field.name.own))?;
        }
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
        let fields = &record.fields;
        let Some(place) = fields.iter().position(|field| field.name.own == wanted) else {
            self.skip_record(record, input)?;
            return Ok(None);
        };
        input.enter_record(fields.len())?;
        self.skip_fields(&fields[..place], input)?;
        let time = self
            .find_time(self.get(fields[place].type_id), rest, format, input)
            .map_err(|error| in_field(error, wanted))?;
        self.skip_fields(&fields[place + 1..], input)?;
        input.leave();
        Ok(time)
    }
}
