//! Protobuf messages as columns.

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use connector_base::Result;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage, Value, prost::Message,
};

use super::{Decoder, Unfolding, in_field, invalid, time_in, unfit};
use crate::builder::{Allowance, Builder, list, map, timestamp};

const TIMESTAMP: &str = "google.protobuf.Timestamp";

pub(crate) struct Protobuf {
    descriptor: MessageDescriptor,
    fields: Fields,
}

impl Protobuf {
    pub(crate) fn new(descriptor: MessageDescriptor, time_unit: TimeUnit) -> Result<Self> {
        let mut mapper = Mapper {
            time_unit,
            enclosing: Vec::new(),
            unfolding: Unfolding::default(),
        };
        let fields = mapper.fields(&descriptor)?;
        if fields.is_empty() {
            return Err(unfit(format!("{} has no fields", descriptor.full_name())));
        }
        Ok(Self { descriptor, fields })
    }
}

impl Decoder for Protobuf {
    fn fields(&self) -> Fields {
        self.fields.clone()
    }

    fn decode(
        &mut self,
        body: &[u8],
        columns: &mut [Builder],
        allowance: &mut Allowance,
    ) -> Result<()> {
        let message = DynamicMessage::decode(self.descriptor.clone(), body);
        let message = message
            .map_err(|cause| invalid("it is not the schema's message").with_source(cause))?;
        push_fields(&message, columns, allowance)
    }
}

struct Mapper {
    time_unit: TimeUnit,
    /// The messages that are being unfolded.
    enclosing: Vec<MessageDescriptor>,
    unfolding: Unfolding,
}

impl Mapper {
    fn fields(&mut self, message: &MessageDescriptor) -> Result<Fields> {
        self.enclosing.push(message.clone());
        let mut fields = Vec::new();
        for field in message.fields() {
            let data_type = self.field_type(&field)?;
            fields.push(Field::new(
                field.name(),
                data_type,
                field.supports_presence(),
            ));
        }
        self.enclosing.pop();
        Ok(fields.into())
    }

    fn field_type(&mut self, field: &FieldDescriptor) -> Result<DataType> {
        match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let key = self.data_type(entry.map_entry_key_field().kind())?;
                let value = self.data_type(entry.map_entry_value_field().kind())?;
                Ok(map(key, value, false))
            }
            kind if field.is_list() => Ok(list(self.data_type(kind)?, false)),
            kind => self.data_type(kind),
        }
    }

    fn data_type(&mut self, kind: Kind) -> Result<DataType> {
        self.unfolding.count(self.enclosing.len())?;
        Ok(match kind {
            Kind::Double => DataType::Float64,
            Kind::Float => DataType::Float32,
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => DataType::Int32,
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => DataType::Int64,
            Kind::Uint32 | Kind::Fixed32 => DataType::UInt32,
            Kind::Uint64 | Kind::Fixed64 => DataType::UInt64,
            Kind::Bool => DataType::Boolean,
            Kind::String | Kind::Enum(_) => DataType::Utf8,
            Kind::Bytes => DataType::Binary,
            Kind::Message(message) if message.full_name() == TIMESTAMP => timestamp(self.time_unit),
            // Columns can't contain themselves, so from here on the message stays encoded.
            Kind::Message(message) if self.enclosing.contains(&message) => DataType::Binary,
            Kind::Message(message) if message.fields().len() == 0 => DataType::Boolean,
            Kind::Message(message) => DataType::Struct(self.fields(&message)?),
        })
    }
}

fn push_fields(
    message: &DynamicMessage,
    columns: &mut [Builder],
    allowance: &mut Allowance,
) -> Result<()> {
    check_known(message)?;
    for (field, column) in message.descriptor().fields().zip(columns) {
        if field.supports_presence() && !message.has_field(&field) {
            column.push_null();
            continue;
        }
        let pushed = push(&message.get_field(&field), &field.kind(), column, allowance);
        pushed.map_err(|error| in_field(error, field.name()))?;
    }
    Ok(())
}

fn check_known(message: &DynamicMessage) -> Result<()> {
    let unknown = message.unknown_fields().map(|field| field.number());
    let extensions = message.extensions().map(|(field, _)| field.number());
    match unknown.chain(extensions).next() {
        Some(number) => Err(invalid(format!(
            "it has field number {number}, which has no column"
        ))),
        None => Ok(()),
    }
}

fn push(value: &Value, kind: &Kind, column: &mut Builder, allowance: &mut Allowance) -> Result<()> {
    match value {
        Value::Bool(flag) => column.push_flag(*flag),
        Value::I32(number) => column.push_number(*number),
        Value::I64(number) => column.push_number(*number),
        Value::U32(number) => column.push_number(*number),
        Value::U64(number) => column.push_number(*number),
        Value::F32(number) => column.push_number(*number),
        Value::F64(number) => column.push_number(*number),
        Value::String(text) => column.push_bytes(text.as_bytes()),
        Value::Bytes(bytes) => column.push_bytes(bytes),
        Value::EnumNumber(number) => {
            // Protobuf's enums are open, so a number with no name is no fault.
            let known = kind.as_enum().and_then(|values| values.get_value(*number));
            let name = known.map_or_else(|| number.to_string(), |value| value.name().to_owned());
            allowance.spend(name.len())?;
            column.push_bytes(name.as_bytes());
        }
        Value::Message(message) => push_message(message, column, allowance)?,
        Value::List(items) => {
            for item in items {
                push(item, kind, column.next_item(allowance)?, allowance)?;
            }
            column.end_items();
        }
        Value::Map(entries) => {
            let entry = kind.as_message().expect("a map's entry is a message");
            let value_kind = entry.map_entry_value_field().kind();
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_unstable_by_key(|(key, _)| *key);
            for (key, value) in entries {
                let entry = column.next_item(allowance)?.fields();
                push(&key.clone().into(), kind, &mut entry[0], allowance)?;
                push(value, &value_kind, &mut entry[1], allowance)?;
            }
            column.end_items();
        }
    }
    Ok(())
}

fn push_message(
    message: &DynamicMessage,
    column: &mut Builder,
    allowance: &mut Allowance,
) -> Result<()> {
    match column.data_type() {
        DataType::Binary => column.push_bytes(&message.encode_to_vec()),
        DataType::Boolean => {
            check_known(message)?;
            column.push_flag(true);
        }
        &DataType::Timestamp(unit, _) => {
            check_known(message)?;
            let seconds = message
                .get_field_by_number(1)
                .and_then(|value| value.as_i64());
            let nanos = message
                .get_field_by_number(2)
                .and_then(|value| value.as_i32());
            let time =
                i128::from(seconds.unwrap_or(0)) * 1_000_000_000 + i128::from(nanos.unwrap_or(0));
            column.push_number(time_in(unit, time)?);
        }
        _ => push_fields(message, column.fields(), allowance)?,
    }
    Ok(())
}
