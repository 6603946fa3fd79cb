//! A source that costs next to nothing, and the arguments of a benchmark.

use std::str::FromStr;

use connector_timely::base::{
    Bytes, Record, Result, Timestamp, async_trait,
    source::{Fetch, FetchStatus, SimpleSource},
};

/// The value of an argument such as `records=1000`.
pub fn argument<T: FromStr>(name: &str, default: T) -> T {
    let given =
        std::env::args().find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.to_owned()));
    given.map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("bad {name}: {text}"))
    })
}

/// Splits that each have a record of 100 bytes every `step` milliseconds, out of phase.
#[derive(Clone, Copy)]
pub struct Generated {
    pub splits: i64,
    pub records_each: i64,
    pub step: i64,
}

#[async_trait]
impl SimpleSource for Generated {
    /// The next record's time.
    type Position = i64;
    const KIND: &'static str = "generated";

    fn is_bounded(&self) -> bool {
        true
    }

    async fn discover(&self) -> Result<Vec<(String, i64)>> {
        let split = |number| (format!("orders-{number}"), number * 7919 % self.step);
        Ok((0..self.splits).map(split).collect())
    }

    async fn fetch(&self, _: &str, from: &i64, fetch: &mut Fetch<i64>) -> Result<()> {
        let (mut time, end) = (*from, self.records_each * self.step);
        fetch.reserve(self.records_each as usize);
        while time < end && !fetch.is_full() {
            let record = Record::new(Bytes::from_static(&[b'x'; 100]));
            fetch.push(
                record.with_timestamp(Timestamp::from_millis(time)),
                time + self.step,
            );
            time += self.step;
        }
        if time >= end {
            fetch.set_status(FetchStatus::Ended);
        }
        Ok(())
    }
}
