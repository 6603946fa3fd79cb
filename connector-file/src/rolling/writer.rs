//! The open files: which takes a record, and when each is finished.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    sync::Arc,
};

use connector_base::{Error, ErrorKind, Record, Result, Timestamp, config::Setting, sink::Element};

use super::{
    RollingSink,
    bucket::BucketPattern,
    file::{OpenFile, Output, Urge},
    names::Run,
    peers::{Lookout, Peers},
    state::{StagedFile, State},
    store::Store,
};

/// A trailer is stored at every checkpoint, so a file whose trailer grows past this is finished.
const LONGEST_TRAILER: usize = 1 << 20;
/// The most finished files that may wait for one checkpoint.
const MOST_FINISHED: usize = 100_000;
/// The most buckets that may wait for the watermark.
const MOST_WAITING: usize = 10_000;

/// What a connected sink's calls share with its writer.
pub(super) struct Setup {
    pub(super) settings: RollingSink,
    pub(super) pattern: BucketPattern,
    pub(super) store: Box<dyn Store>,
    pub(super) peers: Peers,
}

/// Any call that fails with a retryable error may be made again.
pub(super) struct Writer {
    setup: Arc<Setup>,
    run: Run,
    /// How many records have been taken, over all runs.
    records: u64,
    /// How many files this run has opened.
    files: u64,
    watermark: Option<Timestamp>,
    /// A member of a shared job has one from its first watermark on.
    lookout: Option<Lookout>,
    /// Each has at least one record.
    open: Vec<OpenFile>,
    /// Files that have ended, and whose last bytes the store doesn't have yet.
    ending: VecDeque<Output>,
    // These four are as in a `State`.
    finished: Vec<StagedFile>,
    waiting: BTreeMap<String, Timestamp>,
    complete: BTreeSet<String>,
    obsolete: BTreeSet<String>,
}

impl Writer {
    pub(super) fn new(setup: Arc<Setup>) -> Self {
        Self {
            setup,
            run: Run::first(),
            records: 0,
            files: 0,
            watermark: None,
            lookout: None,
            open: Vec::new(),
            ending: VecDeque::new(),
            finished: Vec::new(),
            waiting: BTreeMap::new(),
            complete: BTreeSet::new(),
            obsolete: BTreeSet::new(),
        }
    }

    /// Becomes the next run of the writer that gave `state`. The files of that are not taken over:
    /// publishing it finishes them all.
    pub(super) fn resume(&mut self, state: State) {
        self.run = state.run.next();
        self.records = state.records;
        self.waiting = state.waiting;
    }

    /// Takes over the buckets that the writer of `state` had yet to mark. Its files are published.
    pub(super) fn inherit_buckets(&mut self, state: &State) {
        self.waiting.extend(state.waiting.clone());
    }

    pub(super) fn run(&self) -> &Run {
        &self.run
    }

    pub(super) fn advance(&mut self, watermark: Timestamp) {
        self.watermark = self.watermark.max(Some(watermark));
        if self.setup.settings.is_member && self.lookout.is_none() {
            self.lookout = Some(Lookout::new(&self.setup.pattern, watermark));
        }
    }

    /// Writes `record` to the open file that it belongs in, or gives `None` if there is none.
    #[inline]
    pub(super) fn write_to_open(&mut self, record: &Record) -> Option<Result<()>> {
        let index = self.open.iter().rposition(|file| file.takes(record))?;
        let written = self.open[index].write(record);
        Some(written.and_then(|()| self.count(index)))
    }

    /// Opens a file for `record`, which is one of `request`, and writes it there.
    pub(super) async fn write_to_new(
        &mut self,
        record: &Record,
        request: &[Element<'_>],
    ) -> Result<()> {
        self.send_ending().await?;
        let format = &self.setup.settings.format;
        let bucket = self.setup.pattern.bucket(record.timestamp())?;
        let encoder = match format.encoder(record).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let mut records = Vec::new();
                for element in request {
                    if let Element::Record(each) = element {
                        records.push(*each);
                    }
                }
                format.preview(&records).await?;
                format.encoder(record).await?
            }
            made => made?,
        };
        let name = self.run.file(self.files, format.extension());
        let mut file = OpenFile::new(bucket, &name, encoder);
        file.is_late = file.bucket.is_passed_by(self.watermark);
        file.write(record)?;

        self.files += 1;
        self.await_watermark(&file);
        if self.open.len() >= self.setup.settings.open_files
            && let Some(idlest) = (0..self.open.len()).min_by_key(|each| self.open[*each].last_used)
        {
            self.finish(idlest, "too many files are open")?;
        }
        self.open.push(file);
        self.count(self.open.len() - 1)
    }

    /// Counts the record that the file at `index` has just taken.
    #[inline]
    fn count(&mut self, index: usize) -> Result<()> {
        self.records += 1;
        let file = &mut self.open[index];
        file.last_used = self.records;
        if file.size() < self.setup.settings.roll_size.as_u64() {
            return Ok(());
        }
        self.finish(index, "it is full")
    }

    fn await_watermark(&mut self, file: &OpenFile) {
        let Some(last_time) = file.bucket.last_time() else {
            return;
        };
        self.waiting.insert(file.bucket.folder.clone(), last_time);
        if self.waiting.len() <= MOST_WAITING {
            return;
        }
        let furthest = self.waiting.iter().max_by_key(|(_, time)| **time);
        if let Some(folder) = furthest.map(|(folder, _)| folder.clone()) {
            tracing::warn!(
                "over {MOST_WAITING} buckets are ahead of the watermark, so {folder} gets no \
                 _SUCCESS unless it gets another file"
            );
            self.waiting.remove(&folder);
        }
    }

    fn finish(&mut self, index: usize, why: &str) -> Result<()> {
        let trailer = self.open[index].trailer()?;
        let (output, tail) = self.open.remove(index).finish(&trailer);
        tracing::debug!("finishing {}, since {why}", output.staged().path);
        self.obsolete.extend(tail);
        self.ending.push_back(output);
        Ok(())
    }

    fn finish_where(&mut self, why: &str, is_due: impl Fn(&OpenFile) -> bool) -> Result<()> {
        while let Some(index) = self.open.iter().position(&is_due) {
            self.finish(index, why)?;
        }
        Ok(())
    }

    async fn send_ending(&mut self) -> Result<()> {
        while let Some(output) = self.ending.front_mut() {
            output.send(&*self.setup.store, Urge::Last).await?;
            self.finished.push(output.staged().clone());
            self.ending.pop_front();
        }
        if self.finished.len() > MOST_FINISHED {
            let message = format!(
                "over {MOST_FINISHED} finished files wait for one checkpoint: raise {} or {}, \
                 align the splits with {}, or take checkpoints more often",
                Setting::new("roll_size"),
                Setting::new("open_files"),
                Setting::new("max_drift")
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(())
    }

    /// Gives the store what is ready for it, and gets back within the memory budget.
    pub(super) async fn spill(&mut self) -> Result<()> {
        // A late file waits for the checkpoint, or each late record would get a file of its own.
        let watermark = self.watermark;
        let has_ended = |file: &OpenFile| !file.is_late && file.bucket.is_passed_by(watermark);
        self.finish_where("the watermark has passed it", has_ended)?;
        self.send_ending().await?;
        for file in &mut self.open {
            file.output().send(&*self.setup.store, Urge::Usual).await?;
        }
        while let Some(index) = self.largest_if_over_budget() {
            let file = &mut self.open[index];
            let before = file.memory();
            file.flush()?;
            file.output().send(&*self.setup.store, Urge::Most).await?;
            if file.memory() > before / 2 {
                self.finish(index, "the open files take too much memory")?;
                self.send_ending().await?;
            }
        }
        Ok(())
    }

    fn largest_if_over_budget(&self) -> Option<usize> {
        let total: usize = self.open.iter().map(OpenFile::memory).sum();
        if total as u64 <= self.setup.settings.memory.as_u64() {
            return None;
        }
        (0..self.open.len()).max_by_key(|each| self.open[*each].memory())
    }

    /// Finishes the files that are old enough or that the watermark has passed, and so completes
    /// their buckets.
    pub(super) async fn roll(&mut self) -> Result<()> {
        let watermark = self.watermark;
        let age = self.setup.settings.roll_age;
        self.finish_where("the watermark has passed it", |file| {
            file.bucket.is_passed_by(watermark)
        })?;
        self.finish_where("it is old enough", |file| file.opened.elapsed() >= age)?;
        self.send_ending().await?;
        if let (Some(lookout), Some(watermark)) = (&mut self.lookout, watermark) {
            let passed = lookout.passed(&self.setup.pattern, &*self.setup.store, watermark);
            self.complete.extend(passed.await?);
        }
        let complete_until = self.setup.peers.limit(watermark);
        let passed = self
            .waiting
            .extract_if(.., |_, last_time| Some(*last_time) <= complete_until);
        self.complete.extend(passed.map(|(folder, _)| folder));
        Ok(())
    }

    /// Finishes every file.
    pub(super) async fn roll_all(&mut self) -> Result<()> {
        self.finish_where("the sink is closed or synced", |_| true)?;
        self.roll().await
    }

    /// Stores what another run would need to finish the open files as they are now.
    pub(super) async fn save(&mut self) -> Result<()> {
        while let Some(index) = self.first_unsaved() {
            let file = &mut self.open[index];
            let trailer = file.trailer()?;
            if trailer.len() > LONGEST_TRAILER {
                self.finish(index, "its trailer has grown long")?;
                continue;
            }
            let earlier_tail = file.save(&trailer, &*self.setup.store, &self.run).await?;
            self.obsolete.extend(earlier_tail);
        }
        self.send_ending().await
    }

    fn first_unsaved(&self) -> Option<usize> {
        self.open.iter().position(|file| file.saved().is_none())
    }

    /// An open file is in it only if it has taken no record since it was [saved](Self::save).
    pub(super) fn state(&self) -> State {
        State {
            run: self.run.clone(),
            location: self.setup.settings.address(&*self.setup.store),
            records: self.records,
            open: self
                .open
                .iter()
                .filter_map(OpenFile::saved)
                .cloned()
                .collect(),
            finished: self.finished.clone(),
            waiting: self.waiting.clone(),
            complete: self.complete.clone(),
            obsolete: self.obsolete.clone(),
        }
    }

    /// All that the store has and readers don't.
    pub(super) fn staged(&mut self) -> Vec<StagedFile> {
        let mut staged = self.finished.clone();
        let open = self.open.iter_mut().map(OpenFile::output);
        for output in open.chain(&mut self.ending) {
            staged.push(output.staged().clone());
        }
        staged
    }

    /// Takes the files out of `state` that an earlier state has published since it was given.
    pub(super) fn drop_published(&self, state: &mut State) {
        let unpublished = paths(&self.finished);
        state
            .finished
            .retain(|file| unpublished.contains(&*file.path));
    }

    /// Forgets all that publishing `state` has dealt with.
    pub(super) fn forget(&mut self, state: &State) {
        let published = paths(&state.finished);
        self.finished
            .retain(|file| !published.contains(&*file.path));
        self.complete
            .retain(|folder| !state.complete.contains(folder));
        self.obsolete.retain(|tail| !state.obsolete.contains(tail));
    }
}

fn paths(files: &[StagedFile]) -> HashSet<&str> {
    files.iter().map(|file| file.path.as_str()).collect()
}
