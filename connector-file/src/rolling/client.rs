//! The connected sink: the base's calls, their order and their retries.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use connector_base::{
    Error, ErrorKind, Identity, Record, Result, Timestamp, async_trait,
    retry::{WarningRate, through_outage},
    sink::{
        Element, Lane, Outcome, Publisher, SinkClient, SinkLimits, UnpublishedFlag, WatermarkWriter,
    },
};
use tokio::{sync::Mutex, time::Instant};

use super::{
    lease::Lease,
    names::Run,
    publish::{self, OpenFiles},
    state::{self, Ledger, State},
    store::Store,
    writer::{Setup, Writer},
};

const REQUEST_RECORDS: usize = 8192;
/// How often a sink with no checkpoints publishes the files that are due.
const TICK: Duration = Duration::from_secs(1);

pub(super) struct Client(Arc<Shared>);

struct Shared {
    setup: Arc<Setup>,
    writer: Mutex<Writer>,
    /// The run that the writer is unless it is restored.
    first_run: Run,
    lease: Lease,
    /// Held while a state is published, and taken before `writer`. Records flow meanwhile.
    publishing: Mutex<()>,
    /// The sink has been given a state or asked for one. Until then, nothing will tell it to publish.
    has_checkpoints: AtomicBool,
    has_ledger: AtomicBool,
    has_flag: AtomicBool,
    has_cleaned: AtomicBool,
}

impl Client {
    pub(super) fn new(setup: Setup) -> Self {
        let setup = Arc::new(setup);
        let writer = Writer::new(setup.clone());
        let shared = Arc::new(Shared {
            first_run: writer.run().clone(),
            writer: Mutex::new(writer),
            lease: Lease::default(),
            setup,
            publishing: Mutex::default(),
            has_checkpoints: AtomicBool::new(false),
            has_ledger: AtomicBool::new(false),
            has_flag: AtomicBool::new(false),
            has_cleaned: AtomicBool::new(false),
        });
        tokio::spawn(tick(Arc::downgrade(&shared)));
        Self(shared)
    }
}

/// Stands in for checkpoints, until the sink is dropped or turns out to have them.
async fn tick(shared: Weak<Shared>) {
    let mut warnings = WarningRate::default();
    loop {
        tokio::time::sleep(TICK).await;
        let shared = shared.upgrade();
        let Some(shared) = shared.filter(|shared| !shared.has_checkpoints.load(Relaxed)) else {
            return;
        };
        // What fails here stays to be done, so the next sync reports it.
        if let Err(error) = shared.publish_without_checkpoint(OpenFiles::Leave).await
            && warnings.allows(Instant::now())
        {
            tracing::warn!("can't publish the finished files yet: {error:#}");
        }
        if let Err(error) = shared.lease.renew(shared.store()).await
            && warnings.allows(Instant::now())
        {
            tracing::warn!("can't renew the lease on the unfinished files yet: {error:#}");
        }
    }
}

impl Shared {
    fn store(&self) -> &dyn Store {
        &*self.setup.store
    }

    async fn snapshot(&self) -> Result<State> {
        let _publishing = if self.has_checkpoints.swap(true, Relaxed) {
            None
        } else {
            Some(self.publishing.lock().await)
        };
        let mut writer = self.writer.lock().await;
        writer.roll().await?;
        writer.save().await?;
        let state = writer.state();
        self.begin_ledger(&state).await?;
        self.raise_flag(&state).await?;
        Ok(state)
    }

    /// A restore knows the folder by its ledger, so there is one before any state has records.
    async fn begin_ledger(&self, state: &State) -> Result<()> {
        if state.records > 0 && !self.has_ledger.load(Relaxed) {
            // A copy that has taken over from this one may have written it.
            if !self.recognizes(state).await? {
                publish::write_ledger(self.store(), &state.run, &Ledger::default()).await?;
            }
            self.lease.end(self.store()).await?;
            self.has_ledger.store(true, Relaxed);
        }
        Ok(())
    }

    /// Makes the run's [`UnpublishedFlag`] before the first state that has files.
    async fn raise_flag(&self, state: &State) -> Result<()> {
        let has_files = !state.open.is_empty() || !state.finished.is_empty();
        if has_files && !self.has_flag.load(Relaxed) {
            let run = &state.run;
            self.store().put(&run.flag(), Bytes::new(), run).await?;
            self.has_flag.store(true, Relaxed);
        }
        Ok(())
    }

    async fn publish(&self, state: &State) -> Result<()> {
        let _publishing = self.publishing.lock().await;
        let mut state = state.clone();
        let is_own = {
            let writer = self.writer.lock().await;
            let is_own = *writer.run() == state.run;
            if is_own {
                writer.drop_published(&mut state);
            }
            is_own
        };
        if !is_own {
            return publish::publish(self.store(), &state, OpenFiles::Finish).await;
        }
        publish::publish(self.store(), &state, OpenFiles::Leave).await?;
        self.writer.lock().await.forget(&state);
        // Only now that this run has a checkpoint can no restore need what earlier runs staged.
        if state.run.number() > 1 && !self.has_cleaned.load(Relaxed) {
            self.store().clean(&state.run).await?;
            self.has_cleaned.store(true, Relaxed);
        }
        Ok(())
    }

    async fn publish_without_checkpoint(&self, open: OpenFiles) -> Result<()> {
        let _publishing = self.publishing.lock().await;
        if self.has_checkpoints.load(Relaxed) {
            return Ok(());
        }
        let state = {
            let mut writer = self.writer.lock().await;
            match open {
                OpenFiles::Leave => writer.roll().await?,
                OpenFiles::Finish => writer.roll_all().await?,
            }
            writer.state()
        };
        publish::publish_at_once(self.store(), &state).await?;
        self.writer.lock().await.forget(&state);
        Ok(())
    }

    /// No record has come since the last checkpoint, so the files get the very bytes that a restore
    /// from it would give them.
    async fn close(&self) -> Result<()> {
        let state = {
            let mut writer = self.writer.lock().await;
            writer.roll_all().await?;
            writer.state()
        };
        self.store().sync(state.finished.clone()).await?;
        self.publish(&state).await?;
        self.store().delete(&state.run.flag()).await
    }

    async fn take_back(&self, state: &State) -> Result<()> {
        let store = self.store();
        if !self.recognizes(state).await? {
            let message = format!("its rolling files are not in {}", store.location());
            return Err(Error::new(ErrorKind::Config, message));
        }
        publish::check_not_behind(store, state).await?;
        publish::publish(store, state, OpenFiles::Finish).await?;
        store.clean(&state.run.next()).await?;
        self.writer.lock().await.inherit_buckets(state);
        Ok(())
    }

    async fn recognizes(&self, state: &State) -> Result<bool> {
        if state.records == 0 {
            return Ok(true);
        }
        let ledger = publish::read_ledger(self.store(), &state.run).await?;
        Ok(ledger.is_some())
    }
}

#[async_trait]
impl SinkClient for Client {
    fn limits(&self) -> SinkLimits {
        // Each request to the store has a timeout of its own.
        SinkLimits::default()
            .records(REQUEST_RECORDS)
            .queue_limit(2 * REQUEST_RECORDS)
            .timeout(Duration::MAX)
    }

    fn check(&self, record: &Record) -> Result<()> {
        self.0.setup.pattern.check(record.timestamp())
    }

    async fn send(&self, _lane: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        let elements: Vec<_> = records.iter().map(Element::Record).collect();
        self.write(&elements).await
    }

    fn watermark_writer(&self) -> Option<&dyn WatermarkWriter> {
        Some(self)
    }

    fn publisher(&self) -> Option<&dyn Publisher> {
        if self.0.setup.settings.is_member {
            return None;
        }
        Some(self)
    }

    /// A folder may be moved, so only its ledger tells it from another.
    fn destination(&self) -> Option<Identity> {
        Some(Identity::new(
            "rolling",
            format!("{}/", self.0.store().location()),
        ))
    }

    async fn outputs(&self) -> Result<Vec<Identity>> {
        Ok(self.0.store().identities())
    }

    async fn recognizes(&self, state: &[u8]) -> Result<bool> {
        let state = State::from_bytes(state)?;
        if self.0.recognizes(&state).await? {
            return Ok(true);
        }
        if !state.open.is_empty() || !state.finished.is_empty() {
            match self.0.setup.settings.open_earlier(&state.location).await {
                Ok(Some(earlier)) => publish::check_nothing_left(&*earlier, &state).await?,
                Ok(None) => {}
                Err(error) => tracing::warn!(
                    "can't tell whether the checkpoint's last files were published: {error:#}"
                ),
            }
        }
        Ok(false)
    }

    async fn restore(&self, state: Option<Vec<u8>>) -> Result<()> {
        let Some(state) = state else {
            return Ok(());
        };
        let state = State::from_bytes(&state)?;
        // This isn't part of `recognizes`, which may be given a checkpoint that a running copy of the
        // job has long passed.
        retrying(|| publish::check_not_behind(self.0.store(), &state)).await?;
        self.0.has_checkpoints.store(true, Relaxed);
        self.0.has_ledger.store(state.records > 0, Relaxed);
        self.0.writer.lock().await.resume(state);
        Ok(())
    }

    async fn take_back(&self, state: Vec<u8>) -> Result<()> {
        let state = State::from_bytes(&state)?;
        retrying(|| self.0.take_back(&state)).await
    }

    async fn snapshot(&self) -> Result<Vec<u8>> {
        Ok(state::encode(&retrying(|| self.0.snapshot()).await?))
    }

    async fn sync(&self) -> Result<()> {
        if !self.0.has_checkpoints.load(Relaxed) {
            // With no state to finish a file from, a record is durable only once it is published.
            return retrying(|| self.0.publish_without_checkpoint(OpenFiles::Finish)).await;
        }
        let staged = self.0.writer.lock().await.staged();
        self.0.store().sync(staged).await
    }

    async fn close(&self) -> Result<()> {
        if self.0.has_checkpoints.load(Relaxed) {
            retrying(|| self.0.close()).await?;
        } else {
            self.sync().await?;
        }
        retrying(|| self.0.lease.end(self.0.store())).await?;
        self.0.store().close();
        Ok(())
    }
}

#[async_trait]
impl Publisher for Client {
    async fn publish(&self, state: &[u8]) -> Result<()> {
        let state = State::from_bytes(state)?;
        retrying(|| self.0.publish(&state)).await
    }

    fn expect_peers(&self) {
        self.0.setup.peers.expect();
    }

    fn peers_have_published(&self, watermark: Timestamp) {
        self.0.setup.peers.advance(watermark);
    }

    fn unpublished_flag(&self, state: Option<&[u8]>) -> Result<Option<UnpublishedFlag>> {
        let run = match state {
            Some(state) => State::from_bytes(state)?.run.next(),
            None => self.0.first_run.clone(),
        };
        let location = self.0.setup.settings.address(self.0.store());
        Ok(Some(UnpublishedFlag::new(location, run.flag())))
    }
}

#[async_trait]
impl WatermarkWriter for Client {
    async fn write(&self, elements: &[Element<'_>]) -> Result<Vec<Outcome>> {
        let mut writer = self.0.writer.lock().await;
        // These come first, so that the request can be offered again whole if the store is down.
        if !self.0.has_checkpoints.load(Relaxed) {
            self.0.lease.take(self.0.store(), writer.run()).await?;
        }
        writer.spill().await?;
        let mut outcomes = Vec::with_capacity(elements.len());
        for element in elements {
            let record = match *element {
                Element::Record(record) => record,
                Element::Watermark(time) => {
                    writer.advance(time);
                    outcomes.push(Outcome::Stored);
                    continue;
                }
            };
            let written = match writer.write_to_open(record) {
                Some(written) => written,
                None => writer.write_to_new(record, elements).await,
            };
            match written {
                Ok(()) => outcomes.push(Outcome::Stored),
                Err(error) if error.kind().is_record_fault() => {
                    outcomes.push(Outcome::Failed(record.locate(error)));
                }
                Err(error) if error.is_retryable() => {
                    outcomes.push(Outcome::Failed(error));
                    outcomes.resize(elements.len(), Outcome::Unsent);
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(outcomes)
    }
}

/// The base ends the retries at the producer's deadline.
async fn retrying<T, F>(call: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    through_outage("a request for the rolling files", call).await
}
