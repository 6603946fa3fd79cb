//! The decoders that the provided methods of [`Decoder`] wrap around another.

use async_trait::async_trait;

use super::{BadRecord, Decoder, Fetched, Visit};
use crate::{Record, Result, Timestamp};

pub(super) struct EventTime<D, F> {
    decoder: D,
    time: F,
}

impl<D, F> EventTime<D, F> {
    pub(super) fn new(decoder: D, time: F) -> Self {
        Self { decoder, time }
    }
}

#[async_trait]
impl<D, F> Decoder for EventTime<D, F>
where
    D: Decoder,
    F: Fn(&D::Output) -> Result<Option<Timestamp>> + Send + Sync + 'static,
{
    type Output = D::Output;
    type Prepared = D::Prepared;

    async fn prepare(&self, records: &Fetched<'_>) -> Result<D::Prepared> {
        self.decoder.prepare(records).await
    }

    #[inline]
    fn decode(
        &self,
        prepared: &mut D::Prepared,
        record: &Record,
    ) -> Result<(Self::Output, Option<Timestamp>)> {
        let (mut value, _) = self.decoder.decode(prepared, record)?;
        let time = (self.time)(&value)?;
        if let Some(time) = time {
            D::set_time(&mut value, time);
        }
        Ok((value, time))
    }

    fn set_time(output: &mut Self::Output, time: Timestamp) {
        D::set_time(output, time);
    }
}

pub(super) struct Optional<D>(pub(super) D);

#[async_trait]
impl<D: Decoder> Decoder for Optional<D> {
    type Output = Option<D::Output>;
    type Prepared = D::Prepared;

    async fn prepare(&self, records: &Fetched<'_>) -> Result<D::Prepared> {
        self.0.prepare(records).await
    }

    #[inline]
    fn decode(
        &self,
        prepared: &mut D::Prepared,
        record: &Record,
    ) -> Result<(Self::Output, Option<Timestamp>)> {
        // The system's time could be far ahead of the times in the values, and make them all late.
        if record.value().is_none() {
            return Ok((None, None));
        }
        let (value, time) = self.0.decode(prepared, record)?;
        Ok((Some(value), time))
    }

    fn set_time(output: &mut Self::Output, time: Timestamp) {
        if let Some(value) = output {
            D::set_time(value, time);
        }
    }
}

pub(super) struct WithRecord<D>(pub(super) D);

#[async_trait]
impl<D: Decoder> Decoder for WithRecord<D> {
    type Output = (D::Output, Record);
    type Prepared = D::Prepared;

    async fn prepare(&self, records: &Fetched<'_>) -> Result<D::Prepared> {
        self.0.prepare(records).await
    }

    #[inline]
    fn decode(
        &self,
        prepared: &mut D::Prepared,
        record: &Record,
    ) -> Result<(Self::Output, Option<Timestamp>)> {
        let (value, time) = self.0.decode(prepared, record)?;
        let record = record.clone().with_timestamp(time.or(record.timestamp()));
        Ok(((value, record), time))
    }

    fn set_time(output: &mut Self::Output, time: Timestamp) {
        let (value, record) = output;
        D::set_time(value, time);
        record.set_timestamp(Some(time));
    }
}

pub(super) struct WithKey<K, V> {
    keys: K,
    values: V,
}

impl<K, V> WithKey<K, V> {
    pub(super) fn new(keys: K, values: V) -> Self {
        Self { keys, values }
    }
}

#[async_trait]
impl<K: Decoder, V: Decoder> Decoder for WithKey<K, V> {
    type Output = (K::Output, V::Output);
    type Prepared = (K::Prepared, V::Prepared);

    async fn prepare(&self, records: &Fetched<'_>) -> Result<Self::Prepared> {
        let for_values = self.values.prepare(records).await?;
        let keys = Keys(records);
        let for_keys = self.keys.prepare(&Fetched::visiting(&keys)).await?;
        Ok((for_keys, for_values))
    }

    fn decode(
        &self,
        prepared: &mut Self::Prepared,
        record: &Record,
    ) -> Result<(Self::Output, Option<Timestamp>)> {
        let (for_keys, for_values) = prepared;
        let key = self.keys.decode(for_keys, &key_as_value(record));
        let (key, _) = key.map_err(|error| error.context("in the key"))?;
        let (value, time) = self.values.decode(for_values, record)?;
        Ok(((key, value), time))
    }

    fn set_time(output: &mut Self::Output, time: Timestamp) {
        let (_, value) = output;
        V::set_time(value, time);
    }
}

/// A fetch whose keys are shown as values.
struct Keys<'a>(&'a Fetched<'a>);

impl Visit for Keys<'_> {
    fn visit(&self, visitor: &mut dyn FnMut(&Record)) {
        self.0.for_each(|record| visitor(&key_as_value(record)));
    }
}

fn key_as_value(record: &Record) -> Record {
    Record::from_parts(None, record.key().cloned(), record.timestamp())
}

pub(super) struct OrBad<D>(pub(super) D);

#[async_trait]
impl<D: Decoder> Decoder for OrBad<D> {
    type Output = Result<D::Output, BadRecord>;
    type Prepared = D::Prepared;

    async fn prepare(&self, records: &Fetched<'_>) -> Result<D::Prepared> {
        self.0.prepare(records).await
    }

    #[inline]
    fn decode(
        &self,
        prepared: &mut D::Prepared,
        record: &Record,
    ) -> Result<(Self::Output, Option<Timestamp>)> {
        match self.0.decode(prepared, record) {
            Ok((value, time)) => Ok((Ok(value), time)),
            Err(error) => Ok((Err(BadRecord::new(record, error)?), None)),
        }
    }

    fn set_time(output: &mut Self::Output, time: Timestamp) {
        if let Ok(value) = output {
            D::set_time(value, time);
        }
    }
}
