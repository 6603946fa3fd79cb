//! The owner of a shared source's splits: the base's interface to the leases.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    convert::Infallible,
    time::Duration,
};

use async_trait::async_trait;
use connector_base::{
    Error, ErrorKind, Result,
    config::{Setting, quoted},
    source::{Member, Row, Rows, Split, SplitOwner},
};
use futures::future::join_all;

use super::{
    KinesisShard, KinesisSource,
    client::Shared,
    rows::{self, Fault, RowReader},
};
use crate::{
    api::{self, with_retries},
    lease::{Checkpoint, Holder, Keeper, Lease, Progress, Table, member_name},
};

/// Each read is a scan that DynamoDB bills for, and a shard is polled about this often anyway.
const PACE: Duration = Duration::from_millis(200);

pub(super) struct Owner {
    keeper: Keeper,
    reader: RowReader,
}

impl Owner {
    pub(super) async fn open(shared: &Shared, member: &Member) -> Result<Self> {
        let settings = &*shared.settings;
        if settings.part.is_some() {
            let message = format!(
                "{} can't be used with {}, since a member may be given any shard's lease",
                Setting::option("shards"),
                Setting::new("share")
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        let leases = &settings.leases;
        let service = leases.service(&settings.connection, &shared.stream).await?;
        let summary = shared.describe().await?;
        let me = Holder::new(member.name(), fastrand::u64(..), leases.duration);
        let table = Table::open(service, member.group(), &summary, me).await?;
        let stream = KinesisShard {
            stream: summary.name.into(),
            created: summary.created,
        };
        let reader = RowReader::new(stream, shared.api.now(), settings.start);
        let keeper = Keeper::new(table, member.assignment().clone(), reader.start_progress());
        keeper.wait_out_kcl().await?;
        let owner = Self { keeper, reader };
        owner.finish_ancestors(shared).await?;
        Ok(owner)
    }

    /// Gives a finished row to each ancestor of KCL's leases that has none.
    ///
    /// KCL deletes the lease of a shard that it has finished, and makes none for a shard before its
    /// start. Discovery would take such a shard for unread, for as long as the stream lists it.
    async fn finish_ancestors(&self, shared: &Shared) -> Result<()> {
        let leases = self.keeper.rows();
        let mut missing = Vec::new();
        for lease in &leases {
            // Nothing is added to a table that turns out to be another stream's.
            self.split(lease)?;
            if lease.progress.position.is_none() {
                missing.extend(lease.parents.iter().cloned());
            }
        }
        let mut known: HashSet<_> = leases.into_iter().map(|lease| lease.shard).collect();
        missing.retain(|shard| !known.contains(shard));
        if missing.is_empty() {
            return Ok(());
        }
        let mut parents_of = HashMap::new();
        for shard in api::list_all_shards(&*shared.api, &shared.stream).await? {
            parents_of.insert(shard.id, shard.parents);
        }
        while let Some(shard) = missing.pop() {
            if let Some(parents) = parents_of.remove(&shard)
                && known.insert(shard.clone())
            {
                tracing::debug!("{shard} has no lease, and comes before one of KCL's");
                missing.extend(parents.iter().cloned());
                let lease = Lease::new(shard, parents, Progress::bare(Checkpoint::ShardEnd));
                with_retries(|| self.keeper.table().create(&lease)).await?;
            }
        }
        Ok(())
    }

    fn split(&self, lease: &Lease) -> Result<Split<KinesisSource>> {
        let table = self.keeper.table();
        self.reader.split(lease).map_err(|fault| match fault {
            Fault::Damaged(cause) => {
                let fault = format!("the position of {} is damaged", quoted(&lease.shard));
                let error = table.error(ErrorKind::CorruptState, &fault);
                error.with_source(cause)
            }
            Fault::OtherStream(stream) => {
                let fault = format!(
                    "it holds positions in the stream {}: give each stream's group its own name",
                    quoted(&stream)
                );
                table.error(ErrorKind::Config, &fault)
            }
        })
    }

    async fn write_row(&self, row: &Row<KinesisSource>) -> Result<()> {
        let progress = rows::progress(row.split(), Some(row.note()));
        let shard = row.split().name();
        let is_current = || row.is_current();
        self.keeper.store(shard, progress, is_current).await
    }

    async fn create_row(&self, row: &Row<KinesisSource>) -> Result<()> {
        let split = row.split();
        let progress = rows::progress(split, Some(row.note()));
        let lease = Lease::new(split.name().to_owned(), split.parents().to_vec(), progress);
        Ok(self.keeper.table().create(&lease).await?)
    }
}

#[async_trait]
impl SplitOwner<KinesisSource> for Owner {
    async fn run(&self) -> Result<Infallible> {
        self.keeper.run().await
    }

    async fn read(&self, rows: &mut Rows<KinesisSource>) -> Result<()> {
        self.keeper.scan().await?;
        for lease in self.keeper.rows() {
            let split = self.split(&lease)?;
            let note = lease.progress.note.as_deref();
            match lease.owner.as_deref() {
                Some(owner) => rows.add_held_by(split, note, member_name(owner).unwrap_or(owner)),
                None => rows.add(split, note),
            }
        }
        Ok(())
    }

    async fn write(&self, rows: &[Row<KinesisSource>]) -> Result<()> {
        for batch in rows.chunks(Keeper::CONCURRENCY) {
            // Each write runs to its end, so that a retry under throttling has less left to do.
            for outcome in join_all(batch.iter().map(|row| self.write_row(row))).await {
                outcome?;
            }
        }
        Ok(())
    }

    async fn leave(&self) -> Result<()> {
        self.keeper.leave().await
    }

    async fn create(&self, rows: &[Row<KinesisSource>]) -> Result<()> {
        let mut missing = BTreeMap::new();
        for row in rows {
            if self.keeper.row(row.split().name()).is_none() {
                missing.insert(row.split().name(), row);
            }
        }
        // Parents go first, since other members take a parent with no row for one that has expired.
        while !missing.is_empty() {
            let mut batch = Vec::new();
            for &row in missing.values() {
                let mut parents = row.split().parents().iter();
                let waits = parents.any(|parent| missing.contains_key(parent.as_str()));
                if !waits && batch.len() < Keeper::CONCURRENCY {
                    batch.push(row);
                }
            }
            if batch.is_empty() {
                let fault = "Kinesis lists a shard among its own ancestors";
                return Err(self.keeper.table().error(ErrorKind::InvalidData, fault));
            }
            let mut puts = Vec::new();
            for row in batch {
                missing.remove(row.split().name());
                puts.push(self.create_row(row));
            }
            for outcome in join_all(puts).await {
                outcome?;
            }
        }
        Ok(())
    }

    async fn forget(&self, splits: &[Split<KinesisSource>]) -> Result<()> {
        let mut has_deleted = false;
        for retired in splits {
            let Some(lease) = self.keeper.row(retired.name()) else {
                continue;
            };
            // Another member may already have put a new shard of this name in its place.
            let stored = self.split(&lease)?;
            let is_same_shard = stored.details() == retired.details();
            if is_same_shard && (stored.is_closed() || !retired.is_closed()) {
                self.keeper.table().delete(&lease).await?;
                has_deleted = true;
            }
        }
        if has_deleted {
            // A new shard may take the name, and `create` passes over the rows that are known.
            self.keeper.scan().await?;
        }
        Ok(())
    }

    fn pace(&self) -> Duration {
        PACE
    }
}
