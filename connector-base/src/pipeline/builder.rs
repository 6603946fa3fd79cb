//! The description of a pipeline: its sources, steps, outputs and settings.

use std::{fmt, time::Duration};

use futures::FutureExt;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    KeyedPipeline, Outbox, PipelineHandle, Progress, Summary,
    run::{self, NamedOutput, NamedSource, Refused, Settings},
    steps::{
        Async, DecodedHead, FlatMap, Head, Link, OnWatermark, Operator, Route, Stage, Tail,
        dead_letter, stateful::Stateful,
    },
};
use crate::{
    Error, ErrorKind, Producer, Record, Result, Sharing, Timestamp, Watermarks,
    checkpoint::Checkpoints,
    decode::{AnyDecoder, BadRecord, Decoder},
    health::Health,
    sink::{ProducerBuilder, Sink},
    source::{AnySource, ReaderBuilder},
    state::AnyBackend,
};

/// Reads sources, passes elements of type `T` through steps, writes to sinks, and checkpoints it all.
///
/// Elements keep their event time through every step, and watermarks keep their place among them.
///
/// ```no_run
/// # use connector_base::{sink::Sink, source::AnySource};
/// # async fn copy(source: AnySource, sink: impl Sink) -> connector_base::Result<()> {
/// use connector_base::{Pipeline, Watermarks};
/// use std::time::Duration;
///
/// Pipeline::new(source)
///     .watermarks(Watermarks::monotonic().max_drift(Duration::from_secs(30)))
///     .filter(|record| record.value().is_some())
///     .checkpoint("checkpoints", Duration::from_secs(10))
///     .run(sink)
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "a pipeline does nothing until it is run"]
pub struct Pipeline<T = Record> {
    settings: Settings,
    stage: Box<dyn Stage<T>>,
}

impl Pipeline {
    /// A pipeline that reads `source`, which is named after its kind.
    pub fn new(source: impl Into<AnySource>) -> Self {
        let source = source.into();
        Self::named(source.kind(), source)
    }

    /// A pipeline that reads `source`. A restore looks for the source's positions by `name`.
    pub fn named(name: impl Into<String>, source: impl Into<AnySource>) -> Self {
        let empty = Self {
            settings: Settings::new(),
            stage: Box::new(Head),
        };
        empty.source(name, source, Watermarks::monotonic())
    }

    /// Has the reader decode the records of all sources, once each, and gives the steps the values.
    /// It must come before any step.
    ///
    /// The time that `decoder` gives is the event time, by which the splits are aligned. A record
    /// that can't be decoded fails the job, after the records before it.
    ///
    /// ```no_run
    /// # use connector_base::{sink::Sink, source::AnySource};
    /// # async fn copy(source: AnySource, sink: impl Sink) -> connector_base::Result<()> {
    /// use connector_base::{Pipeline, Record, Timestamp, decode::{Decoder, Json}};
    ///
    /// #[derive(serde::Deserialize)]
    /// struct Order {
    ///     customer: String,
    ///     placed: Timestamp,
    /// }
    ///
    /// Pipeline::new(source)
    ///     .decode(Json::<Order>::new().event_time(|order| order.placed))
    ///     .map(|order| Record::new(order.customer))
    ///     .run(sink)
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn decode<D: Decoder>(self, decoder: D) -> Pipeline<D::Output> {
        self.decoding(AnyDecoder::new(decoder))
    }

    /// Like [`decode`](Self::decode), but a bad record goes to a named output as it was read, with
    /// the cause and the place where it was read in the header `connector.error`.
    pub fn decode_or<D: Decoder>(self, output: &str, decoder: D) -> Pipeline<D::Output> {
        let name = output.to_owned();
        let decoder = AnyDecoder::setting_aside(decoder);
        let outcomes = self.decoding::<Result<D::Output, BadRecord>>(decoder);
        outcomes
            .needs(output)
            .route(move |outcome, outbox| match outcome {
                Ok(value) => Ok(Some(value)),
                Err(bad) => {
                    let (record, error) = bad.into_parts();
                    outbox.emit_to(&name, dead_letter(record, error)?);
                    Ok(None)
                }
            })
    }

    /// `decoder` must give values of type `T`.
    fn decoding<T: 'static>(mut self, decoder: AnyDecoder) -> Pipeline<T> {
        if !self.stage.steps().is_empty() {
            self = self.refuse(wrong_setting(
                "a pipeline decodes once, as it reads: put `decode` before all its steps",
            ));
        }
        self.settings.decoder = Some(decoder);
        Pipeline {
            settings: self.settings,
            stage: Box::new(DecodedHead),
        }
    }
}

/// Settings, which apply to the whole pipeline wherever they stand among the steps.
impl<T: Send + 'static> Pipeline<T> {
    /// The event time and watermarks of the source that the pipeline was made with. Default:
    /// [monotonic](Watermarks::monotonic), and not aligned.
    pub fn watermarks(mut self, watermarks: Watermarks) -> Self {
        self.settings.sources[0].watermarks = watermarks;
        self
    }

    /// Adds a source with watermarks of its own. All sources are read as one stream with one
    /// watermark, and pass through every step.
    pub fn source(
        mut self,
        name: impl Into<String>,
        source: impl Into<AnySource>,
        watermarks: Watermarks,
    ) -> Self {
        self.settings.sources.push(NamedSource {
            name: name.into(),
            source: source.into(),
            watermarks,
        });
        self
    }

    /// Changes the reader's settings, such as its memory budget.
    pub fn reader(mut self, change: impl FnOnce(ReaderBuilder) -> ReaderBuilder) -> Self {
        self.settings.reader = change(self.settings.reader);
        self
    }

    /// Changes the settings of the main output's producer, such as its queue limit.
    pub fn producer(
        mut self,
        change: impl FnOnce(ProducerBuilder) -> ProducerBuilder + Send + 'static,
    ) -> Self {
        self.settings.producer.push(Box::new(change));
        self
    }

    /// Adds an output, of any system, beside the main one that [`run`](Self::run) is given.
    ///
    /// One checkpoint covers all outputs, and the job waits for whichever is full. A restore looks
    /// for the output's state by `name`, which can't be `main`.
    ///
    /// ```no_run
    /// # use connector_base::{sink::Sink, source::AnySource};
    /// # async fn copy(source: AnySource, sink: impl Sink, dead: impl Sink) -> connector_base::Result<()> {
    /// use connector_base::{Pipeline, Record};
    ///
    /// Pipeline::new(source)
    ///     .output("dead", dead)
    ///     .try_map_or("dead", |record| record.json::<u64>())
    ///     .map(|number| Record::new(format!("{number:x}")))
    ///     .run(sink)
    ///     .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// A record that a named output can't store fails the job.
    ///
    /// A job has at most one transaction. It belongs to the first exactly-once Kafka output,
    /// starting with the main one. Another output on that cluster with the same login shares it,
    /// whether or not it says `exactly_once`. It is then written by the owner's Kafka client, with
    /// that client's compression, write path and native settings. An exactly-once output with
    /// another id, cluster, login or `partitioner` fails the start.
    ///
    /// Clusters are told apart by topic ids, so before Kafka 2.8 the two addresses must be spelled
    /// alike. Logins with tokens can't be compared, so such an output shares the transaction only
    /// if it says `exactly_once` with the same id.
    pub fn output(self, name: impl Into<String>, sink: impl Sink) -> Self {
        self.output_with(name, Producer::builder(sink))
    }

    /// [`output`](Self::output), with the settings of its producer.
    pub fn output_with(mut self, name: impl Into<String>, producer: ProducerBuilder) -> Self {
        let name = name.into();
        self.settings.outputs.push(NamedOutput { name, producer });
        self
    }

    /// Sends each record that the main output finds too large or invalid to a named output, with
    /// the cause in the header `connector.error`. It is the main producer's
    /// [error handler](ProducerBuilder::on_error).
    pub fn refused_to(mut self, output: &str) -> Self {
        let refused = Refused::new(output);
        self.settings.refused = Some(refused.clone());
        let handler = move |record, error| refused.add(record, error);
        self.needs(output)
            .producer(|producer| producer.on_error(handler))
    }

    /// Resumes from the last checkpoint at `location`, and takes one there every `interval`.
    ///
    /// The location is a folder, an `s3://` URL or a [backend](crate::state::StateBackend).
    pub fn checkpoint(self, location: impl Into<AnyBackend>, interval: Duration) -> Self {
        self.checkpoints(Checkpoints::new(location, interval))
    }

    /// [`checkpoint`](Self::checkpoint) with all its settings.
    pub fn checkpoints(mut self, checkpoints: Checkpoints) -> Self {
        self.settings.checkpoints = Some(checkpoints);
        self
    }

    /// Divides the source's splits among all running copies of the job that name the same group: a
    /// Kafka consumer group, or a table of Kinesis leases. With a
    /// [drift](Watermarks::max_drift), the copies stay aligned with each other.
    ///
    /// Positions are kept in the group, so the job has no checkpoints. It has one source, and no
    /// step with state. A clean join or leave repeats nothing, and a crash loses nothing.
    ///
    /// ```no_run
    /// # use connector_base::{Pipeline, sink::Sink, source::AnySource};
    /// # async fn copy(source: AnySource, sink: impl Sink) -> connector_base::Result<()> {
    /// Pipeline::new(source).share("billing").run(sink).await?;
    /// # Ok(()) }
    /// ```
    pub fn share(mut self, group: impl Into<Sharing>) -> Self {
        self.settings.sharing = Some(group.into());
        self
    }

    /// When `signal` completes, stops reading, flushes, takes a checkpoint and returns.
    ///
    /// That is not the end of input, so no timer fires for it. Any of several signals will do.
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.settings.shutdown.push(signal.map(drop).boxed());
        self
    }

    /// Serves `/metrics`, `/healthz` and `/readyz` at `address`, which is `HOST:PORT`, until the job
    /// ends. It also prints logs, and [shuts down](Self::shutdown_on) at SIGINT or SIGTERM.
    ///
    /// This starts a [`Service`](crate::service::Service) with its default settings. If that fails,
    /// [`run`](Self::run) gives the error.
    #[cfg(feature = "service")]
    pub fn serve(self, address: impl Into<String>) -> Self {
        match crate::service::Service::builder(address).start() {
            Ok(service) => self.service(&service),
            Err(error) => self.refuse(error),
        }
    }

    /// [`serve`](Self::serve), with a service that you have started.
    #[cfg(feature = "service")]
    pub fn service(mut self, service: &crate::service::Service) -> Self {
        self.settings.observers._service = Some(service.clone());
        self.health(service.health())
            .shutdown_on(service.stop_requested())
    }

    /// Keeps `health` up to date, for a program that answers probes itself.
    pub fn health(mut self, health: &Health) -> Self {
        self.settings.observers.health = Some(health.clone());
        self
    }

    /// Reads at most this many records a second. It sets the reader's batch size to suit.
    pub fn rate(mut self, records_per_second: u64) -> Self {
        self.settings.rate = Some(records_per_second);
        if records_per_second == 0 {
            return self.refuse(wrong_setting("the rate must be more than zero"));
        }
        self
    }

    /// Calls `report` every `interval`, also while the sources are quiet or the sink is full.
    pub fn on_progress(
        mut self,
        interval: Duration,
        report: impl FnMut(&Progress) + Send + 'static,
    ) -> Self {
        self.settings.on_progress = Some((interval, Box::new(report)));
        if interval.is_zero() {
            return self.refuse(wrong_setting("the progress interval can't be zero"));
        }
        self
    }

    /// A handle with which other tasks can take a savepoint, or stop the pipeline.
    pub fn handle(&self) -> PipelineHandle {
        PipelineHandle::new(&self.settings)
    }

    /// Runs until the input ends or the pipeline is shut down, with `sink` as the main output. It
    /// needs Tokio.
    ///
    /// A record that reaches the sink with no timestamp is given its element's event time. Dropping
    /// the future is like a crash: after that, or any error, the last checkpoint stands.
    ///
    /// The summary's end is `Finished` at the end of input, `Suspended` after a shutdown, and
    /// `Cancelled` after a cancel. After an error, what was sent gets two seconds to arrive.
    pub fn run(self, sink: impl Sink) -> impl Future<Output = Result<Summary>> + Send
    where
        T: Into<Record>,
    {
        let chain = Box::new(Tail::new(self.stage));
        let observers = self.settings.observers.clone();
        let job = run::run(self.settings, chain, Box::new(sink)).boxed();
        observers.watch(job).boxed()
    }

    /// Notes a wrong setting. The first is reported when the pipeline is run.
    pub(super) fn refuse(mut self, mistake: Error) -> Self {
        self.settings.mistake.get_or_insert(mistake);
        self
    }

    /// Has the start fail unless there is an output of this name.
    pub(super) fn needs(mut self, output: &str) -> Self {
        self.settings.needed_outputs.push(output.to_owned());
        self
    }
}

/// Steps, which each element passes in the order in which they are added.
impl<T: Send + 'static> Pipeline<T> {
    /// Replaces each element.
    pub fn map<U: Send + 'static>(self, mut f: impl FnMut(T) -> U + Send + 'static) -> Pipeline<U> {
        self.try_flat_map(move |element| Ok([f(element)]))
    }

    /// Replaces each element. An error fails the job.
    pub fn try_map<U: Send + 'static>(
        self,
        mut f: impl FnMut(T) -> Result<U> + Send + 'static,
    ) -> Pipeline<U> {
        self.try_flat_map(move |element| Ok([f(element)?]))
    }

    /// Keeps the elements for which `keep` is true.
    pub fn filter(self, mut keep: impl FnMut(&T) -> bool + Send + 'static) -> Self {
        self.try_flat_map(move |element| Ok(keep(&element).then_some(element)))
    }

    /// Replaces each element by any number of others, such as an `Option`. An error fails the job.
    pub fn try_flat_map<I>(
        self,
        f: impl FnMut(T) -> Result<I> + Send + 'static,
    ) -> Pipeline<I::Item>
    where
        I: IntoIterator<Item: Send + 'static>,
    {
        self.then(FlatMap(f))
    }

    /// Puts the element that `f` gives for a watermark, if any, just before that watermark.
    pub fn on_watermark(self, f: impl FnMut(Timestamp) -> Option<T> + Send + 'static) -> Self {
        self.then(OnWatermark(f))
    }

    /// Replaces each element by the output of a future, with up to `concurrency` of them running.
    ///
    /// Order is kept, and an error fails the job. Each future is a Tokio task, so it goes on while
    /// the sink is full. A checkpoint waits for them all, so give each a timeout.
    ///
    /// An element that is a `Record` or `Bytes` is copied as it enters, so that it doesn't hold its
    /// whole fetch in memory while it waits.
    pub fn map_async<U, F>(
        mut self,
        concurrency: usize,
        f: impl FnMut(T) -> F + Send + 'static,
    ) -> Pipeline<U>
    where
        U: Send + 'static,
        F: Future<Output = Result<U>> + Send + 'static,
    {
        if concurrency == 0 {
            self = self.refuse(wrong_setting(
                "an async step needs a concurrency of 1 or more",
            ));
        }
        self.then(Async::new(concurrency, f))
    }

    /// Like [`try_flat_map`](Self::try_flat_map), with state that is stored in checkpoints under
    /// `name`. It begins as `S::default()`.
    ///
    /// Records wait while it is encoded, so keep large state by [key](Self::key_by).
    pub fn stateful<S, I>(
        self,
        name: impl Into<String>,
        f: impl FnMut(&mut S, T) -> Result<I> + Send + 'static,
    ) -> Pipeline<I::Item>
    where
        S: Default + Serialize + DeserializeOwned + Send + 'static,
        I: IntoIterator<Item: Send + 'static>,
    {
        self.then(Stateful::<S, _>::new(name.into(), f))
    }

    /// Gives each element a key, for a step with state and timers by key.
    ///
    /// Keys are compared as they are stored, so equal keys must serialize alike, and read back as
    /// they were written. One that holds a `HashMap` fails the job.
    ///
    /// Keys and values are stored as MessagePack, with the names of fields and variants. As in
    /// JSON, `Some(None)` and `Some(())` read back as `None`. Between runs, a key's type may change
    /// only to one that is stored alike, such as a wider number or a newtype.
    ///
    /// A restore tries every stored key on the key's type. The type of a map's keys is checked when
    /// the map is first used. A state that was renamed brings a warning at the next checkpoint, and
    /// one that a run with records never uses brings one at the end. Both are kept. These checks of
    /// names and values follow the first 256 names of a step, with a few entries of each.
    pub fn key_by<K>(self, key: impl FnMut(&T) -> K + Send + 'static) -> KeyedPipeline<K, T>
    where
        K: Serialize + DeserializeOwned + 'static,
    {
        KeyedPipeline::new(self, Box::new(key))
    }

    /// Like [`try_flat_map`](Self::try_flat_map), with an [`Outbox`] through which `f` can also
    /// send records to named outputs.
    pub fn route<I>(
        self,
        f: impl FnMut(T, &mut Outbox) -> Result<I> + Send + 'static,
    ) -> Pipeline<I::Item>
    where
        I: IntoIterator<Item: Send + 'static>,
    {
        self.then(Route::new(f))
    }

    /// Sends the elements for which `leaves` is true to a named output, and keeps the others.
    pub fn divert(self, output: &str, mut leaves: impl FnMut(&T) -> bool + Send + 'static) -> Self
    where
        T: Into<Record>,
    {
        let name = output.to_owned();
        self.needs(output).route(move |element, outbox| {
            if leaves(&element) {
                outbox.emit_to(&name, element);
                return Ok(None);
            }
            Ok(Some(element))
        })
    }

    /// Like [`try_map`](Self::try_map), but a bad element goes to a named output, with the cause and
    /// the place where it was read in the header `connector.error`.
    ///
    /// An element is bad if the error's kind [blames the record](ErrorKind::is_record_fault), as
    /// that of [`Record::json`] does. Any other error fails the job.
    pub fn try_map_or<U: Send + 'static>(
        self,
        output: &str,
        mut f: impl FnMut(&T) -> Result<U> + Send + 'static,
    ) -> Pipeline<U>
    where
        T: Into<Record>,
    {
        let name = output.to_owned();
        self.needs(output)
            .route(move |element, outbox| match f(&element) {
                Ok(mapped) => Ok(Some(mapped)),
                Err(error) => {
                    outbox.emit_to(&name, dead_letter(element.into(), error)?);
                    Ok(None)
                }
            })
    }

    /// Like [`map_async`](Self::map_async), but a bad element goes to a named output, as in
    /// [`try_map_or`](Self::try_map_or).
    pub fn map_async_or<U, F>(
        self,
        output: &str,
        concurrency: usize,
        mut f: impl FnMut(T) -> F + Send + 'static,
    ) -> Pipeline<U>
    where
        T: Clone + Into<Record>,
        U: Send + 'static,
        F: Future<Output = Result<U>> + Send + 'static,
    {
        let name = output.to_owned();
        let outcomes = self.needs(output).map_async(concurrency, move |element| {
            let work = f(element.clone());
            async move {
                match work.await {
                    Ok(mapped) => Ok(Ok(mapped)),
                    Err(error) => dead_letter(element.into(), error).map(Err),
                }
            }
        });
        outcomes.route(move |outcome, outbox| match outcome {
            Ok(mapped) => Ok(Some(mapped)),
            Err(dead) => {
                outbox.emit_to(&name, dead);
                Ok(None)
            }
        })
    }

    pub(super) fn then<O: Operator<T> + 'static>(self, operator: O) -> Pipeline<O::Output> {
        Pipeline {
            settings: self.settings,
            stage: Box::new(Link::new(self.stage, operator)),
        }
    }
}

fn wrong_setting(message: &str) -> Error {
    Error::new(ErrorKind::Config, message)
}

impl<T> fmt::Debug for Pipeline<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline")
            .field("sources", &self.settings.sources)
            .field("outputs", &self.settings.outputs)
            .field("checkpoints", &self.settings.checkpoints)
            .finish_non_exhaustive()
    }
}
