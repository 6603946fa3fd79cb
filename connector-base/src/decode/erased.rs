//! Decoders and their values with the types erased, so that the reader needs no type parameter.

use std::{
    any::Any,
    fmt,
    sync::{Arc, Mutex, PoisonError},
};

use async_trait::async_trait;

use super::{BadRecord, Decoder, Fetched};
use crate::{Error, Record, Result, Timestamp};

/// Any [`Decoder`]. Clones share it.
#[derive(Clone)]
pub(crate) struct AnyDecoder(Arc<dyn Prepare>);

impl AnyDecoder {
    pub(crate) fn new<D: Decoder>(decoder: D) -> Self {
        Self(Arc::new(Erased {
            decoder,
            of_bad_record: None,
        }))
    }

    /// A decoder whose values are each a `Result<D::Output, BadRecord>`. A record is also bad if
    /// its time couldn't be read before it came to the decoder.
    pub(crate) fn setting_aside<D: Decoder>(decoder: D) -> Self {
        Self(Arc::new(Erased {
            decoder: decoder.or_bad(),
            of_bad_record: Some(Err),
        }))
    }

    pub(crate) async fn prepare(&self, records: &Fetched<'_>) -> Result<Box<dyn Session>> {
        self.0.clone().start_session(records).await
    }
}

#[async_trait]
trait Prepare: Send + Sync {
    async fn start_session(self: Arc<Self>, records: &Fetched<'_>) -> Result<Box<dyn Session>>;
}

/// A decoder that is prepared for one fetch. Between its split's turns, it holds the value of the
/// fetch's next record.
pub(crate) trait Session: Send {
    /// Decodes `record` and gives its time. The value is dropped.
    fn time(&mut self, record: &Record) -> Result<Option<Timestamp>>;

    /// Decodes `record` and gives its time. The value is added to `values`.
    fn decode(&mut self, record: &Record, values: &mut Values) -> Result<Option<Timestamp>>;

    /// Adds `record` to `values` as a bad record, or gives `error` back if the read must fail.
    fn reject(&mut self, record: &Record, error: Error, values: &mut Values) -> Result<()>;

    /// Takes the last of `values` back, since its record must wait.
    fn hold(&mut self, values: &mut Values);

    /// Moves the held value to `values`, which will have about `expected` in the end.
    fn hand_out(&mut self, values: &mut Values, expected: usize);
}

struct Erased<D: Decoder> {
    decoder: D,
    of_bad_record: Option<fn(BadRecord) -> D::Output>,
}

#[async_trait]
impl<D: Decoder> Prepare for Erased<D> {
    async fn start_session(self: Arc<Self>, records: &Fetched<'_>) -> Result<Box<dyn Session>> {
        let prepared = self.decoder.prepare(records).await?;
        Ok(Box::new(Running {
            erased: self,
            prepared,
            held: None,
        }))
    }
}

struct Running<D: Decoder> {
    erased: Arc<Erased<D>>,
    prepared: D::Prepared,
    held: Option<D::Output>,
}

impl<D: Decoder> Session for Running<D> {
    fn time(&mut self, record: &Record) -> Result<Option<Timestamp>> {
        let (_, time) = self.erased.decoder.decode(&mut self.prepared, record)?;
        Ok(time)
    }

    fn decode(&mut self, record: &Record, values: &mut Values) -> Result<Option<Timestamp>> {
        let list = values.list(1);
        let (value, time) = self.erased.decoder.decode(&mut self.prepared, record)?;
        list.push(value);
        Ok(time)
    }

    fn reject(&mut self, record: &Record, error: Error, values: &mut Values) -> Result<()> {
        let Some(of_bad_record) = self.erased.of_bad_record else {
            return Err(error);
        };
        let value = of_bad_record(BadRecord::new(record, error)?);
        values.list(1).push(value);
        Ok(())
    }

    fn hold(&mut self, values: &mut Values) {
        self.held = values.list(1).pop();
    }

    fn hand_out(&mut self, values: &mut Values, expected: usize) {
        debug_assert!(self.held.is_some(), "a record is decoded before its turn");
        values.list(expected).extend(self.held.take());
    }
}

/// The decoded value of each record of a batch, if the reader is a pipeline's and has a decoder.
///
/// The mutex is never locked. It keeps a batch `Sync` though the values need not be.
#[derive(Default)]
pub(crate) struct Values(Option<Mutex<Box<dyn Any + Send>>>);

impl Values {
    /// The values so far. The first call makes room for `expected`.
    #[inline]
    fn list<T: Send + 'static>(&mut self, expected: usize) -> &mut Vec<T> {
        let start = || {
            let list: Box<dyn Any + Send> = Box::new(Vec::<T>::with_capacity(expected));
            Mutex::new(list)
        };
        let list = self.0.get_or_insert_with(start).get_mut();
        let list = list.unwrap_or_else(PoisonError::into_inner);
        list.downcast_mut()
            .expect("a reader's sources share one decoder")
    }

    /// The values, if they are of this type.
    pub(crate) fn into_list<T: 'static>(self) -> Vec<T> {
        let Some(list) = self.0 else {
            return Vec::new();
        };
        let list = list.into_inner().unwrap_or_else(PoisonError::into_inner);
        match list.downcast::<Vec<T>>() {
            Ok(list) => *list,
            Err(_) => Vec::new(),
        }
    }
}

/// Users can clone a batch, but never see one that has values.
impl Clone for Values {
    fn clone(&self) -> Self {
        debug_assert!(self.0.is_none(), "a pipeline doesn't clone its batches");
        Self(None)
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Values").finish_non_exhaustive()
    }
}
