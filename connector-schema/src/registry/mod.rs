//! The client of a registry that has Confluent's API.

mod api;
mod builder;
mod unknown;

use std::{
    collections::HashMap,
    fmt,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

pub use builder::RegistryBuilder;
use connector_base::{Error, ErrorKind, Record, Result, config::Setting};
use tokio::time::Instant;

use self::{api::Api, unknown::UnknownIds};
use crate::{
    Definition, Schema,
    cache::Cache,
    fault::{bad, unusable},
    frame,
};

/// How long a chain of references may be. It also ends a circle of them.
const MAX_REFERENCE_DEPTH: usize = 32;
/// How many schemas one may refer to, also through others.
const MOST_REFERENCES: usize = 500;
/// How long a reader looks for an id that the registry knows, once it has met only others.
const PATIENCE: Duration = Duration::from_secs(5);

/// A schema registry with Confluent's API. Clones share its connections and its cache.
///
/// It follows the references between schemas, up to 32 deep and 500 in all.
///
/// Only [`register`](Self::register) changes anything in it. No call retries: an error is
/// [retryable](Error::is_retryable) if the registry is down or overloaded, and a reader then tries
/// again. Calls need Tokio.
#[derive(Clone)]
pub struct Registry(Arc<Shared>);

struct Shared {
    api: Api,
    cache: Cache<u32>,
    unknown: UnknownIds,
    /// Whether an id that the registry lacks is the fault of its record. Until the registry has
    /// known one id, it is more likely the wrong registry.
    is_trusted: AtomicBool,
    /// When a fetch first had only ids that the registry lacks, before it was trusted.
    doubted_since: OnceLock<Instant>,
}

/// The referenced schemas that one load has compiled, by subject and version.
type Referred = HashMap<(String, i32), Schema>;

impl Registry {
    /// The registry at `url`, such as `http://localhost:8081`. A user and a password in the URL are
    /// sent by basic authentication. Nothing is sent yet.
    pub fn new(url: &str) -> Result<Self> {
        Self::builder(url).build()
    }

    /// Starts on the settings of the registry at `url`.
    pub fn builder(url: &str) -> RegistryBuilder {
        RegistryBuilder::new(url)
    }

    /// The schema that a record names by `id`, from the cache if it is there.
    ///
    /// An unknown id is an error of kind `InvalidData`, which blames the record. But if the
    /// registry hasn't known any id yet, it is of kind `NotFound`, which fails a job.
    pub async fn schema(&self, id: u32) -> Result<Schema> {
        self.find(id).await?.ok_or_else(|| self.unknown_id(id))
    }

    /// Asks for the ids in the values of `records`, unless the registry has known an id already.
    ///
    /// Call it before you ask for each record's [`schema`](Self::schema). An unknown id is then the
    /// fault of its record if any of the others is known, whichever comes first.
    pub async fn preview(&self, records: &[&Record]) -> Result<()> {
        if self.0.is_trusted.load(Relaxed) {
            return Ok(());
        }
        let mut ids = Vec::new();
        for record in records {
            ids.extend(frame::id_of(record));
        }
        ids.sort_unstable();
        ids.dedup();
        self.find_all(&ids).await.map(drop)
    }

    /// The latest version of `subject`. The registry is asked each time.
    pub async fn latest(&self, subject: &str) -> Result<Schema> {
        self.version(subject, -1).await
    }

    /// One version of `subject`, counted from 1. The registry is asked each time.
    pub async fn version(&self, subject: &str, version: i32) -> Result<Schema> {
        let (id, definition) = self.0.api.version(subject, version, false).await?;
        self.load(id, &definition).await
    }

    /// Adds a version to `subject`, unless it has that one already. The registry refuses a schema
    /// that breaks the subject's rules of compatibility.
    pub async fn register(&self, subject: &str, definition: &Definition) -> Result<Schema> {
        // Some registries take any text, and a version can't be taken back.
        let referred = &mut Referred::new();
        let checked = self.compile(None, definition, referred, 0).await;
        checked.map_err(|error| error.context("nothing was registered"))?;
        let id = self.0.api.register(subject, definition).await?;
        self.compile(Some(id), definition, referred, 0).await
    }

    /// The schema of each of `ids`, or `None` for one that the registry lacks.
    ///
    /// Values that aren't framed can seem to name thousands of ids. Asking for them all again, for
    /// each fetch and each retry, could keep a source waiting for ever. So among many ids, one that
    /// was lacking a moment ago is taken to be so still. Among few, it may just have been registered.
    pub(crate) async fn find_all(&self, ids: &[u32]) -> Result<Vec<Option<Schema>>> {
        const FEW_IDS: usize = 16;
        let mut schemas = Vec::with_capacity(ids.len());
        for &id in ids {
            if ids.len() > FEW_IDS && self.0.unknown.contains(id) {
                schemas.push(None);
            } else {
                schemas.push(self.find(id).await?);
            }
        }
        Ok(schemas)
    }

    /// Gives a retryable error for a fetch whose `ids` the registry lacks, while it has known none.
    ///
    /// The reader then puts that fetch off and goes on with other splits, which may have a known
    /// id. After [`PATIENCE`] the fetch passes, and the first of those ids fails the job.
    pub(crate) fn wait_for_known_id(&self, ids: &[u32]) -> Result<()> {
        let Some(&id) = ids.first() else {
            return Ok(());
        };
        if self.0.is_trusted.load(Relaxed) {
            return Ok(());
        }
        let since = self.0.doubted_since.get_or_init(Instant::now);
        if since.elapsed() >= PATIENCE {
            return Ok(());
        }
        Err(self.may_be_wrong(id).with_retryable(true))
    }

    /// The schema of `id`, or `None` if the registry says that it has none.
    async fn find(&self, id: u32) -> Result<Option<Schema>> {
        let load = async {
            let Some(definition) = self.0.api.schema(id).await? else {
                return Ok(None);
            };
            tracing::debug!(id, format = %definition.format(), "got a schema from the registry");
            self.load(id, &definition).await.map(Some)
        };
        let found = self.0.cache.get_or_load(&id, load).await?;
        if found.is_some() {
            self.0.is_trusted.store(true, Relaxed);
            self.0.unknown.remove(id);
        } else {
            self.0.unknown.insert(id);
        }
        Ok(found)
    }

    #[cold]
    pub(crate) fn unknown_id(&self, id: u32) -> Error {
        if self.0.is_trusted.load(Relaxed) {
            return bad(format!("{} has no schema with the id {id}", self.0.api));
        }
        self.may_be_wrong(id)
    }

    fn may_be_wrong(&self, id: u32) -> Error {
        let api = &self.0.api;
        let message = format!(
            "{api} has no schema with the id {id}, nor with any other that has been read, so it \
             may be the wrong registry: check its address, or if this record is simply bad, set {}",
            Setting::new("allow_unknown_ids")
        );
        Error::new(ErrorKind::NotFound, message)
    }

    async fn load(&self, id: u32, definition: &Definition) -> Result<Schema> {
        let compiled = self
            .compile(Some(id), definition, &mut Referred::new(), 0)
            .await;
        compiled.map_err(|error| error.context(format_args!("schema {id}")))
    }

    /// Gets the schemas that `definition` refers to, and compiles it with them.
    fn compile<'a>(
        &'a self,
        id: Option<u32>,
        definition: &'a Definition,
        referred: &'a mut Referred,
        depth: usize,
    ) -> Pin<Box<dyn Future<Output = Result<Schema>> + Send + 'a>> {
        Box::pin(async move {
            let mut references: Vec<(String, Schema)> = Vec::new();
            for reference in definition.references() {
                let key = (reference.subject.clone(), reference.version);
                if !referred.contains_key(&key) {
                    if depth == MAX_REFERENCE_DEPTH || referred.len() >= MOST_REFERENCES {
                        return Err(too_many_references());
                    }
                    let (id, inner) = self.0.api.version(&key.0, key.1, true).await?;
                    let schema = self.compile(Some(id), &inner, referred, depth + 1).await?;
                    referred.insert(key.clone(), schema);
                }
                let schema = &referred[&key];
                let direct = (reference.name.clone(), schema.clone());
                for named in schema.references().iter().cloned() {
                    if !references.iter().any(|(name, _)| *name == named.0) {
                        references.push(named);
                    }
                }
                // The version that the schema itself names wins over one that it only inherits.
                references.retain(|(name, _)| *name != direct.0);
                references.insert(0, direct);
            }
            Schema::compile(id, definition.format(), definition.text(), references)
        })
    }
}

fn too_many_references() -> Error {
    unusable(format!(
        "its references go round in a circle, or are more than {MAX_REFERENCE_DEPTH} deep or \
         {MOST_REFERENCES} in all"
    ))
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Registry({})", self.0.api.url())
    }
}
