//! Blocking HTTP calls, for readiness checks and admin requests.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::background;

type Failure = Box<dyn Error + Send + Sync>;

const TIMEOUT: Duration = Duration::from_secs(60);

/// The body of a successful reply. Any other reply is an error that holds its status and body.
pub(super) fn call(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Result<String, Failure> {
    let url: Uri = url.parse()?;
    let host = url
        .authority()
        .ok_or("the address needs the form http://host:port")?
        .to_string();
    let path = url.path_and_query().map_or("/", |path| path.as_str());
    let mut request = Request::builder()
        .method(method)
        .uri(path)
        .header("host", &host);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let request = request
        .header("content-length", body.len())
        .body(Full::new(Bytes::from(body.to_owned())))?;
    background::block_on(async move { tokio::time::timeout(TIMEOUT, send(host, request)).await? })
}

/// Calls an emulator of an AWS service that speaks JSON, with a signature that has only the right form.
pub(super) fn call_aws(
    endpoint: &str,
    service: &str,
    content_type: &str,
    target: &str,
    request: &Value,
) -> Result<Value, String> {
    let authorization = format!(
        "AWS4-HMAC-SHA256 Credential=testing/20250101/us-east-1/{service}/aws4_request, \
         SignedHeaders=host, Signature=0"
    );
    let headers = [
        ("content-type", content_type),
        ("x-amz-target", target),
        ("x-amz-date", "20250101T000000Z"),
        ("authorization", &authorization),
    ];
    let reply = call("POST", endpoint, &headers, &request.to_string());
    Ok(serde_json::from_str(&reply.map_err(|error| error.to_string())?).unwrap_or_default())
}

async fn send(host: String, request: Request<Full<Bytes>>) -> Result<String, Failure> {
    let stream = TokioIo::new(TcpStream::connect(host).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let reply = sender.send_request(request).await?;
    let status = reply.status();
    let body = String::from_utf8_lossy(&reply.collect().await?.to_bytes()).into_owned();
    if status.is_success() {
        Ok(body)
    } else {
        Err(format!("{status}: {body}").into())
    }
}
