//! Handing records to librdkafka, its reports on them, and transactions.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::atomic::Ordering,
    time::Duration,
};

use bytes::Bytes;
use connector_base::{Record, Timestamp};
use rdkafka::bindings::{self as sys, rd_kafka_vtype_t::*};

use super::{
    Client, Code, Failure, Topic,
    handle::{Complaint, Event, Owned, millis},
};

/// The offset of a record that no broker has acknowledged.
const NO_ANSWER: i64 = sys::RD_KAFKA_OFFSET_INVALID as i64;

/// The report on one batch: what became of each record in it.
pub(crate) struct Deliveries<'a>(&'a Event);

/// What became of one record.
pub(crate) struct Delivery {
    pub(crate) tag: usize,
    pub(crate) partition: PartitionKey,
    /// Where the record is stored. It is negative if that isn't known.
    pub(crate) offset: i64,
    /// The timestamp of a record that failed.
    pub(crate) time: Option<Timestamp>,
    pub(crate) result: Result<(), Failure>,
}

/// Tells apart the partitions that one producer writes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PartitionKey {
    topic: usize,
    partition: i32,
}

impl PartitionKey {
    pub(crate) fn number(self) -> i32 {
        self.partition
    }
}

impl<'a> Deliveries<'a> {
    pub(super) fn new(report: &'a Event) -> Self {
        Self(report)
    }

    /// What became of the batch as a whole.
    pub(crate) fn batch(&self) -> Result<(), Failure> {
        // SAFETY: the event is valid.
        let code = unsafe { sys::rd_kafka_event_error(self.0.get()) };
        Failure::check(code, String::new)
    }
}

impl Iterator for Deliveries<'_> {
    type Item = Delivery;

    #[inline]
    fn next(&mut self) -> Option<Delivery> {
        // SAFETY: the event is valid.
        let pointer = unsafe { sys::rd_kafka_event_message_next(self.0.get()) };
        // SAFETY: the event owns its messages.
        let message = unsafe { pointer.as_ref()? };
        let mut delivery = Delivery {
            tag: message._private.addr(),
            partition: PartitionKey {
                topic: message.rkt.addr(),
                partition: message.partition,
            },
            offset: message.offset,
            time: None,
            // The broker's own words can't be had: librdkafka 2.16 has already freed the text that
            // `rd_kafka_message_produce_errstr` points to.
            result: Failure::check(message.err, String::new),
        };
        if delivery.result.is_ok() && delivery.offset == NO_ANSWER {
            delivery.result = Err(unconfirmed());
        }
        if delivery.result.is_err() {
            // SAFETY: the message is valid, and only this iterator reads the event.
            delivery.time = unsafe { time_of_failed(pointer.cast_mut()) };
        }
        Some(delivery)
    }
}

/// The failure of a record that librdkafka only presumes to be stored.
///
/// If a batch awaits a retry and the next one is acknowledged, librdkafka reports both as stored,
/// since a broker allows no gap in a producer's sequence. But a broker that doesn't know the
/// producer, or has forgotten it, takes any sequence, and then the first batch is not in the log.
#[cold]
fn unconfirmed() -> Failure {
    Failure::new(
        Code::Inconsistent,
        "a later batch was stored before its retry",
    )
}

/// librdkafka gives no timestamp for a message that has an error, so this clears the error first.
///
/// # Safety
/// `message` is valid, and nothing else is using it.
unsafe fn time_of_failed(message: *mut sys::rd_kafka_message_t) -> Option<Timestamp> {
    // SAFETY: the caller's promise. The message is on the heap, and `err` is a public field.
    let millis = unsafe {
        (*message).err = sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        sys::rd_kafka_message_timestamp(message, ptr::null_mut())
    };
    (millis >= 0).then(|| Timestamp::from_millis(millis))
}

#[inline]
fn parts(bytes: Option<&Bytes>) -> (*const c_void, usize) {
    bytes.map_or((ptr::null(), 0), |bytes| {
        (bytes.as_ptr().cast(), bytes.len())
    })
}

fn headers(record: &Record) -> Result<Owned<sys::rd_kafka_headers_t>, Failure> {
    // SAFETY: the list is ours, and copies each key and value.
    unsafe {
        let all = sys::rd_kafka_headers_new(record.headers().len());
        let all = Owned::made(all, sys::rd_kafka_headers_destroy)?;
        for header in record.headers() {
            let (key, key_len) = parts(Some(header.key()));
            let (value, len) = parts(header.value());
            let key_len = key_len.cast_signed();
            let len = len.cast_signed();
            let code = sys::rd_kafka_header_add(all.get(), key.cast(), key_len, value, len);
            Failure::check(code, String::new)?;
        }
        Ok(all)
    }
}

impl Topic {
    /// Queues a copy of `record`, whose report will carry `tag`. It is stored with `time`, or else
    /// with the current time. Never waits.
    #[inline]
    pub(crate) fn produce(
        &self,
        record: &Record,
        time: Option<Timestamp>,
        partition: Option<i32>,
        tag: usize,
    ) -> Result<(), Failure> {
        let headers = match record.headers() {
            [] => None,
            _ => Some(headers(record)?),
        };
        let (key, key_len) = parts(record.key());
        let (value, len) = parts(record.value());
        // librdkafka takes 0 for "now", so the nearest it can store to that time is 1.
        let time: i64 = time.map_or(0, |time| time.as_millis().max(1));
        // SAFETY: each tag is followed by the types that rdkafka.h gives for it, and the key and
        // the value are copied.
        let code = unsafe {
            sys::rd_kafka_producev(
                self.handle.get(),
                RD_KAFKA_VTYPE_RKT,
                self.pointer.get(),
                RD_KAFKA_VTYPE_PARTITION,
                partition.unwrap_or(-1),
                RD_KAFKA_VTYPE_MSGFLAGS,
                sys::RD_KAFKA_MSG_F_COPY as c_int,
                RD_KAFKA_VTYPE_KEY,
                key,
                key_len,
                RD_KAFKA_VTYPE_VALUE,
                value,
                len,
                RD_KAFKA_VTYPE_TIMESTAMP,
                time,
                RD_KAFKA_VTYPE_OPAQUE,
                ptr::without_provenance::<c_void>(tag),
                RD_KAFKA_VTYPE_HEADERS,
                headers.as_ref().map_or(ptr::null_mut(), Owned::get),
                RD_KAFKA_VTYPE_END,
            )
        };
        Failure::check(code, String::new)?;
        // The message owns them now.
        std::mem::forget(headers);
        Ok(())
    }
}

/// The calls on transactions block: run them through [`blocking_within`](super::blocking_within).
impl Client {
    /// The error after which this producer can do nothing more, if there has been one.
    pub(crate) fn fatal(&self) -> Option<Failure> {
        let mut complaint = Complaint::new();
        // SAFETY: the client and the buffer are valid.
        let code = unsafe {
            sys::rd_kafka_fatal_error(self.handle.get(), complaint.buffer(), Complaint::LEN)
        };
        Failure::check(code, || complaint.text()).err()
    }

    /// Fences older producers with this id, and settles the transaction that they left.
    pub(crate) fn init_transactions(&self, timeout: Duration) -> Result<(), Failure> {
        // SAFETY: the client is valid, and the error is ours.
        unsafe {
            Failure::take(sys::rd_kafka_init_transactions(
                self.handle.get(),
                millis(timeout),
            ))
        }
    }

    pub(crate) fn begin_transaction(&self) -> Result<(), Failure> {
        // SAFETY: the client is valid, and the error is ours.
        unsafe { Failure::take(sys::rd_kafka_begin_transaction(self.handle.get())) }
    }

    /// Commits, and fails if that took more than one request: the first may still be on its way,
    /// and would commit part of this producer's next transaction.
    pub(crate) fn commit_transaction(&self, timeout: Duration) -> Result<(), Failure> {
        let requests = || self.handle.traffic.end_txn_requests.load(Ordering::SeqCst);
        let before = requests();
        // SAFETY: the client is valid, and the error is ours.
        unsafe {
            Failure::take(sys::rd_kafka_commit_transaction(
                self.handle.get(),
                millis(timeout),
            ))?
        };
        match requests() - before {
            0 | 1 => Ok(()),
            _ => Err(Failure::new(
                Code::Retry,
                "the commit request was sent more than once",
            )),
        }
    }

    pub(crate) fn abort_transaction(&self, timeout: Duration) -> Result<(), Failure> {
        // SAFETY: the client is valid, and the error is ours.
        unsafe {
            Failure::take(sys::rd_kafka_abort_transaction(
                self.handle.get(),
                millis(timeout),
            ))
        }
    }
}
