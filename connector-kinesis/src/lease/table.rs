//! The calls to DynamoDB. Only those that open the table are retried here.

use std::{error::Error as StdError, fmt, sync::Mutex, time::Duration};

use aws_sdk_dynamodb::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
    types::{
        AttributeDefinition, BillingMode, KeySchemaElement, KeyType, ReturnValue,
        ScalarAttributeType, TableDescription, TableStatus,
    },
};
use connector_base::{Error, ErrorKind, Result, config::quoted};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use super::{
    connect::Service,
    format::{self, Expressions, Item, KEY, Keys},
    machine::Timing,
    row::{Answer, Holder, Lease, Scan, Write},
};
use crate::{
    api::{Code, Failure, Reply, StaleSignatures, Summary, with_retries},
    lock,
};

/// The most rows that a table may have.
const MAX_ROWS: usize = 100_000;
/// The most calls in flight, each of which has a connection.
pub(super) const MAX_CALLS: usize = 32;
/// How long a call may take that no lease's expiry waits for.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const CREATION_TIMEOUT: Duration = Duration::from_secs(120);
const CREATION_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A group's lease table, as one member uses it.
pub(crate) struct Table {
    service: Service,
    name: String,
    keys: Keys,
    me: Holder,
    calls: Semaphore,
    last_success: Mutex<Option<std::time::Instant>>,
    stale_signatures: Mutex<StaleSignatures>,
}

impl Table {
    /// Opens the table called `name`, and creates it if there is none.
    pub(crate) async fn open(
        service: Service,
        name: &str,
        stream: &Summary,
        me: Holder,
    ) -> Result<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        if !(3..=255).contains(&name.len()) || !name.bytes().all(is_allowed) {
            let message = format!(
                "{} can't name a group on Kinesis, since it names a DynamoDB table: give 3 to 255 \
                 letters, digits, '_', '.' and '-'",
                quoted(name)
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        let mut table = Self {
            service,
            name: name.to_owned(),
            keys: Keys::Plain,
            me,
            calls: Semaphore::new(MAX_CALLS),
            last_success: Mutex::default(),
            stale_signatures: Mutex::default(),
        };
        let description = table.find_or_create().await?;
        if !has_lease_key(&description) {
            let fault =
                format!("its key isn't the string {KEY} alone: give the group another name");
            return Err(table.error(ErrorKind::Config, &fault));
        }
        let items = with_retries(|| table.items()).await?;
        let keys = Keys::of(&items, stream);
        table.keys = keys.map_err(|fault| table.error(ErrorKind::Config, &fault))?;
        Ok(table)
    }

    pub(super) fn holder(&self) -> &Holder {
        &self.me
    }

    pub(crate) fn error(&self, kind: ErrorKind, fault: &str) -> Error {
        Error::new(kind, format!("{self}: {fault}"))
    }

    async fn find_or_create(&self) -> Result<TableDescription> {
        let give_up = Instant::now() + CREATION_TIMEOUT;
        let mut has_created = false;
        while Instant::now() < give_up {
            match with_retries(|| self.describe()).await? {
                Some(table) if !is_in_transition(&table) => return Ok(table),
                None if !has_created => {
                    with_retries(|| self.create_table()).await?;
                    has_created = true;
                }
                // A new table may not even be described at once.
                _ => {}
            }
            sleep(CREATION_CHECK_INTERVAL).await;
        }
        let fault = "it is still being created or deleted: try again later";
        Err(self.error(ErrorKind::Unavailable, fault))
    }

    async fn describe(&self) -> Reply<Option<TableDescription>> {
        let request = self.service.client.describe_table().table_name(&self.name);
        match self
            .call("DescribeTable", CALL_TIMEOUT, request.send())
            .await
        {
            Ok(reply) => Ok(reply.table),
            Err(failure) if failure.code == Code::NotFound => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    async fn create_table(&self) -> Reply<()> {
        let key = KeySchemaElement::builder()
            .attribute_name(KEY)
            .key_type(KeyType::Hash);
        let attribute = AttributeDefinition::builder()
            .attribute_name(KEY)
            .attribute_type(ScalarAttributeType::S);
        let request = self.service.client.create_table();
        let request = request
            .table_name(&self.name)
            .key_schema(key.build().map_err(Error::other)?)
            .attribute_definitions(attribute.build().map_err(Error::other)?)
            .billing_mode(BillingMode::PayPerRequest);
        match self.call("CreateTable", CALL_TIMEOUT, request.send()).await {
            Ok(_) => tracing::info!("created {self}, which AWS bills for by the request"),
            // Another member was first.
            Err(failure) if failure.code == Code::InUse => {}
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    /// Every item, each at least as new as when this was called.
    async fn items(&self) -> Reply<Vec<Item>> {
        let mut items = Vec::new();
        let mut start = None;
        loop {
            let request = self.service.client.scan();
            let request = request
                .table_name(&self.name)
                .consistent_read(true)
                .set_exclusive_start_key(start.clone());
            let page = self.call("Scan", CALL_TIMEOUT, request.send()).await?;
            items.extend(page.items.unwrap_or_default());
            if items.len() > MAX_ROWS {
                let fault = format!("it has more than {MAX_ROWS} rows");
                return Err(self.error(ErrorKind::TooLarge, &fault).into());
            }
            match page.last_evaluated_key.filter(|key| !key.is_empty()) {
                None => return Ok(items),
                next if next == start => {
                    let fault = "a scan repeats a page";
                    return Err(self.error(ErrorKind::Unavailable, fault).into());
                }
                next => start = next,
            }
        }
    }

    pub(super) async fn scan(&self) -> Reply<Scan> {
        let mut scan = Scan::default();
        for item in self.items().await? {
            scan.leases.extend(self.lease(&item)?);
            if let Some(leader) = format::leader(&item) {
                scan.leader = Some(leader);
            }
        }
        Ok(scan)
    }

    fn lease(&self, item: &Item) -> Result<Option<Lease>> {
        let lease = format::lease(item, &self.keys);
        lease.map_err(|fault| self.error(ErrorKind::CorruptState, &fault))
    }

    pub(super) async fn write(&self, write: &Write) -> Reply<Answer> {
        let expressions = Expressions::of(&write.change, &self.me);
        let request = self.service.client.update_item();
        let request = request
            .table_name(&self.name)
            .key(KEY, self.keys.key(&write.shard))
            .update_expression(expressions.update())
            .condition_expression(expressions.condition)
            .set_expression_attribute_values(Some(expressions.values))
            .return_values(ReturnValue::AllNew);
        let limit = Timing::new(self.me.duration).round;
        let reply = self.call("UpdateItem", limit, request.send()).await;
        let Some(reply) = unless_refused(reply)? else {
            return Ok(Answer::Refused);
        };
        match self.lease(&reply.attributes.unwrap_or_default())? {
            Some(lease) if lease.shard == write.shard => Ok(Answer::Done(lease)),
            _ => {
                let fault = "a reply lacks the row that was written: check the endpoint";
                Err(self.error(ErrorKind::InvalidData, fault).into())
            }
        }
    }

    /// Adds a row, unless the shard has one.
    pub(crate) async fn create(&self, lease: &Lease) -> Reply<()> {
        let request = self.service.client.put_item();
        let request = request
            .table_name(&self.name)
            .set_item(Some(format::new_item(lease, &self.keys)))
            .condition_expression(format!("attribute_not_exists({KEY})"));
        unless_refused(self.call("PutItem", CALL_TIMEOUT, request.send()).await)?;
        Ok(())
    }

    /// Deletes a row, unless its progress is no longer that of `lease`.
    pub(crate) async fn delete(&self, lease: &Lease) -> Reply<()> {
        let expressions = Expressions::still_at(lease);
        let request = self.service.client.delete_item();
        let request = request
            .table_name(&self.name)
            .key(KEY, self.keys.key(&lease.shard))
            .condition_expression(expressions.condition)
            .set_expression_attribute_values(Some(expressions.values));
        unless_refused(self.call("DeleteItem", CALL_TIMEOUT, request.send()).await)?;
        Ok(())
    }

    /// Sends a request. `limit` includes the wait for a turn.
    async fn call<T, E>(
        &self,
        action: &'static str,
        limit: Duration,
        request: impl Future<Output = std::result::Result<T, SdkError<E, HttpResponse>>>,
    ) -> Reply<T>
    where
        E: ProvideErrorMetadata + StdError + Send + Sync + 'static,
    {
        // The SDK's futures are large.
        let request = Box::pin(request);
        let sending = async {
            let _turn = self.calls.acquire().await;
            metrics::counter!("connector_kinesis_lease_requests_total", "action" => action)
                .increment(1);
            request.await
        };
        let call = || format!("DynamoDB {action} for {self}");
        let Ok(reply) = timeout(limit, sending).await else {
            let message = format!("{} got no answer in {limit:.1?}", call());
            return Err(Failure::new(ErrorKind::Unavailable, message));
        };
        let now = std::time::Instant::now();
        let mut failure = match reply {
            Ok(reply) => {
                *lock(&self.last_success) = Some(now);
                return Ok(reply);
            }
            Err(error) => Failure::from_http(&call(), error),
        };
        if failure.code == Code::StaleSignature {
            let last_success = *lock(&self.last_success);
            let may_pass = lock(&self.stale_signatures).note(now, last_success);
            failure.error = failure.error.with_retryable(may_pass);
        }
        Err(failure)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the lease table {} {}", self.name, self.service.place)
    }
}

fn is_in_transition(table: &TableDescription) -> bool {
    matches!(
        table.table_status,
        Some(TableStatus::Creating | TableStatus::Deleting)
    )
}

fn has_lease_key(table: &TableDescription) -> bool {
    let is_lease_key = |attribute: &AttributeDefinition| {
        attribute.attribute_name == KEY && attribute.attribute_type == ScalarAttributeType::S
    };
    matches!(table.key_schema(), [key] if key.attribute_name == KEY)
        && table.attribute_definitions().iter().any(is_lease_key)
}

/// Gives `None` if the write's condition didn't hold.
fn unless_refused<T>(reply: Reply<T>) -> Reply<Option<T>> {
    match reply {
        Ok(reply) => Ok(Some(reply)),
        Err(failure) if failure.code == Code::ConditionFailed => Ok(None),
        Err(failure) => Err(failure),
    }
}
