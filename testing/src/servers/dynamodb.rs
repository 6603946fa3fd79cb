//! An emulator of Amazon DynamoDB: `dynalite`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use serde_json::{Value, json};

use super::{Node, Private, find_or_start, http};
use crate::Proxy;
use crate::machine::{Port, Scratch, cache};

const PACKAGE: &str = "dynalite@4.0.0";

/// The address of a running DynamoDB emulator. It keeps its tables in memory and checks no
/// signature. A race of conditional writes has one winner, and there are no transactions.
#[derive(Debug)]
pub struct DynamoDb {
    endpoint: String,
}

impl DynamoDb {
    /// The variable that gives [`shared`](Self::shared) a running emulator, as `http://host:port`.
    #[doc(hidden)]
    pub const VARIABLE: &str = "CONNECTOR_TEST_DYNAMODB";

    /// The emulator that all tests share. The first call starts it, unless
    /// `CONNECTOR_TEST_DYNAMODB` is set to `http://host:port`. It is always a local process.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<&DynamoDb> = OnceLock::new();
        SHARED.get_or_init(|| find_or_start(Self::VARIABLE, Self::at, || None, process))
    }

    /// The endpoint, as `http://host:port`.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// Starts a new proxy to the endpoint. Give a client `http://PROXY`.
    pub fn start_proxy(&self) -> Proxy {
        Proxy::start(&self.endpoint)
    }

    /// Calls an action of the DynamoDB API, such as `Scan`, with no SDK.
    ///
    /// # Errors
    ///
    /// The status and body of a refusal, or why the emulator wasn't reached.
    #[doc(hidden)]
    pub fn call(&self, action: &str, request: &Value) -> Result<Value, String> {
        let target = format!("DynamoDB_20120810.{action}");
        let content_type = "application/x-amz-json-1.0";
        http::call_aws(&self.endpoint, "dynamodb", content_type, &target, request)
    }

    /// Creates a table whose hash key is the string attribute `key`, and waits until it is active.
    #[doc(hidden)]
    pub fn create_table(&self, table: &str, key: &str) {
        let request = json!({
            "TableName": table,
            "KeySchema": [{"AttributeName": key, "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": key, "AttributeType": "S"}],
            "BillingMode": "PAY_PER_REQUEST",
        });
        if let Err(error) = self.call("CreateTable", &request) {
            panic!("can't create the table {table}: {error}");
        }
        crate::eventually_blocking(&format!("the table {table} to be active"), || {
            self.call("DescribeTable", &json!({"TableName": table}))
                .is_ok_and(|reply| reply["Table"]["TableStatus"] == "ACTIVE")
        });
    }

    /// Stores an item, which is in DynamoDB's JSON.
    #[doc(hidden)]
    pub fn put(&self, table: &str, item: &Value) {
        if let Err(error) = self.call("PutItem", &json!({"TableName": table, "Item": item})) {
            panic!("can't write to the table {table}: {error}");
        }
    }

    /// The items of a table of up to 1 MB, in DynamoDB's JSON. A table that doesn't exist has none.
    #[doc(hidden)]
    pub fn items(&self, table: &str) -> Vec<Value> {
        match self.call("Scan", &json!({"TableName": table, "ConsistentRead": true})) {
            Ok(reply) => reply["Items"].as_array().cloned().unwrap_or_default(),
            Err(error) if error.contains("ResourceNotFoundException") => Vec::new(),
            Err(error) => panic!("can't scan the table {table}: {error}"),
        }
    }

    fn at(endpoint: &str) -> Self {
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
        }
    }
}

pub(super) fn package() -> PathBuf {
    let folder = cache::entry("dynamodb", PACKAGE, |folder| {
        let mut npm = Command::new("npm");
        // The scripts would only build a store on disk, which isn't used.
        npm.args(["install", "--no-audit", "--no-fund", "--ignore-scripts"])
            .arg("--prefix")
            .arg(folder)
            .arg(PACKAGE);
        cache::run(&mut npm, "download the DynamoDB emulator");
    });
    folder.join("node_modules/dynalite")
}

fn process() -> Private<DynamoDb> {
    let folder = Scratch::new("dynamodb");
    let port = Port::reserve();
    let endpoint = format!("http://{}", port.address());
    let mut command = Command::new("node");
    command
        .arg(package().join("cli.js"))
        .args(["--host", "127.0.0.1", "--port", &port.number().to_string()])
        .current_dir(folder.path());
    let probe = DynamoDb::at(&endpoint);
    let ready = move || probe.call("ListTables", &json!({})).is_ok();
    let node = Node::new("DynamoDB", command, folder, vec![port], ready);
    Private::launch(DynamoDb::at(&endpoint), vec![node])
}
