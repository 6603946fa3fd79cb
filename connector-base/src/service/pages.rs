//! The answers to a scraper's and a supervisor's requests.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Response, StatusCode,
    header::{ALLOW, CONTENT_TYPE, HeaderValue},
};
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::sync::Mutex;

use crate::{
    health::{Health, Phase},
    runtime::offload,
};

/// Prometheus's text format. It does for the other pages too.
const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const PHASES: [Phase; 7] = [
    Phase::Starting,
    Phase::Standby,
    Phase::Running,
    Phase::Stopping,
    Phase::Ended,
    Phase::Stuck,
    Phase::Failed,
];

pub(super) type Page = Response<Full<Bytes>>;

#[derive(Clone)]
pub(super) struct Pages {
    /// Scrapes take turns, so that many at once can't take many threads from the job.
    metrics: Arc<Mutex<PrometheusHandle>>,
    health: Health,
}

impl Pages {
    pub(super) fn new(metrics: PrometheusHandle, health: Health) -> Self {
        let metrics = Arc::new(Mutex::new(metrics));
        Self { metrics, health }
    }

    pub(super) async fn answer(&self, method: &Method, path: &str) -> Page {
        if method != Method::GET && method != Method::HEAD {
            let mut refusal = page(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
            let allowed = HeaderValue::from_static("GET, HEAD");
            refusal.headers_mut().insert(ALLOW, allowed);
            return refusal;
        }
        match path {
            "/metrics" => self.metrics().await,
            "/healthz" => self.probe(Phase::is_alive),
            "/readyz" => self.probe(Phase::is_ready),
            _ => page(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"),
        }
    }

    fn probe(&self, passes: fn(Phase) -> bool) -> Page {
        let phase = self.health.phase();
        let status = if passes(phase) {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        };
        page(status, format!("{phase}\n"))
    }

    /// With many splits this takes a while, so it is done where no probe waits for it.
    async fn metrics(&self) -> Page {
        let metrics = self.metrics.clone().lock_owned().await;
        match offload(move || metrics.render()).await {
            Ok(text) => page(StatusCode::OK, text + &state_series(self.health.phase())),
            Err(error) => page(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        }
    }
}

/// This doesn't go through the recorder, since a stuck job can't record that it is.
fn state_series(current: Phase) -> String {
    let mut text = String::from("# TYPE connector_job_state gauge\n");
    for phase in PHASES {
        let value = u8::from(phase == current);
        text += &format!("connector_job_state{{state=\"{phase}\"}} {value}\n");
    }
    text
}

fn page(status: StatusCode, body: impl Into<Bytes>) -> Page {
    let mut page = Response::new(Full::new(body.into()));
    *page.status_mut() = status;
    page.headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(TEXT));
    page
}
