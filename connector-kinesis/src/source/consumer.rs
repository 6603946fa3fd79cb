//! The registered consumer that fan-out reads as.
//!
//! AWS bills for a consumer for as long as it is registered. So one that is given by name is
//! registered only when a shard is about to be read, and whoever registered it deregisters it.
//! The members of a group use one consumer, and none of them knows that it is the last.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use connector_base::{Error, ErrorKind, Result};
use tokio::{sync::Mutex, time::sleep};

use crate::{
    api::{self, Api, Code, Reply, Retries, with_retries},
    stream::is_valid_name,
};

const ACTIVATION_CHECKS: usize = 240;
const ACTIVATION_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Consumer {
    api: Arc<dyn Api>,
    stream_arn: String,
    /// `None` for a consumer that was given by its ARN.
    name: Option<String>,
    is_shared: AtomicBool,
    state: Mutex<State>,
}

struct State {
    arn: Option<String>,
    /// This client has registered the consumer, or has asked to and got no answer.
    is_ours: bool,
    /// The reader has closed. A cursor that hasn't stopped yet must not register the consumer again.
    is_released: bool,
}

impl Consumer {
    /// `given` is a name or an ARN.
    pub(super) fn new(api: Arc<dyn Api>, stream_arn: &str, given: &str) -> Result<Self> {
        let is_arn = given.starts_with(&format!("{stream_arn}/consumer/"));
        if !is_arn && !is_valid_name(given) {
            let message = format!(
                "{given:?} is not a fan-out consumer of {stream_arn}: give its ARN, or a name of \
                 1 to 128 letters, digits, '_', '.' and '-'"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(Self {
            api,
            stream_arn: stream_arn.to_owned(),
            name: (!is_arn).then(|| given.to_owned()),
            is_shared: AtomicBool::new(false),
            state: Mutex::new(State {
                arn: is_arn.then(|| given.to_owned()),
                is_ours: false,
                is_released: false,
            }),
        })
    }

    /// Notes that other members of a group read as this consumer too.
    pub(super) fn share(&self) {
        self.is_shared.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_shared(&self) -> bool {
        self.is_shared.load(Ordering::Relaxed)
    }

    /// The ARN of the active consumer, which is registered if its name is new.
    pub(super) async fn arn(&self) -> Result<String> {
        let mut state = self.state.lock().await;
        if let Some(arn) = &state.arn {
            return Ok(arn.clone());
        }
        if state.is_released {
            return Err(Error::new(ErrorKind::Unavailable, "the reader is closed"));
        }
        let name = self.name.as_deref().unwrap_or_default();
        for _ in 0..ACTIVATION_CHECKS {
            let found =
                match with_retries(|| self.api.describe_consumer(&self.stream_arn, name)).await {
                    Err(failure) if failure.code == Code::NotFound => {
                        self.register(name, &mut state).await?
                    }
                    found => Some(found?),
                };
            if let Some(found) = found.filter(|found| found.active) {
                if !state.is_ours {
                    let arn = &found.arn;
                    tracing::info!("reading as the fan-out consumer {arn}, which stays registered");
                }
                return Ok(state.arn.insert(found.arn).clone());
            }
            sleep(ACTIVATION_INTERVAL).await;
        }
        let message = format!("the fan-out consumer {name} hasn't become active");
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Gives `None` if the consumer turns out to exist.
    async fn register(&self, name: &str, state: &mut State) -> Reply<Option<api::Consumer>> {
        let mut retries = Retries::default();
        loop {
            // The call may take effect and then be cancelled, or lose its reply.
            let was_ours = std::mem::replace(&mut state.is_ours, true);
            let failure = match self.api.register_consumer(&self.stream_arn, name).await {
                Ok(consumer) => {
                    let fate = if self.is_shared() {
                        "stays registered when the group stops"
                    } else {
                        "is deregistered when this reader closes, but not if it is killed"
                    };
                    tracing::info!(
                        "registered the fan-out consumer {}, which AWS bills for by the hour; it \
                         {fate}",
                        consumer.arn
                    );
                    return Ok(Some(consumer));
                }
                Err(failure) => failure,
            };
            if failure.is_refusal() {
                state.is_ours = was_ours;
            }
            if failure.code == Code::InUse {
                return Ok(None);
            }
            if let Err(mut failure) = retries.wait(failure).await {
                if failure.error.kind() == ErrorKind::Throttled {
                    let hint = "most streams take 20 consumers, so reuse one or deregister another";
                    failure.error = failure.error.context(hint).with_retryable(false);
                }
                return Err(failure);
            }
        }
    }

    /// Notes that the service doesn't know the ARN, and says whether the consumer can be had again.
    ///
    /// Another reader of the same name may have deregistered it at its own end.
    pub(super) async fn forget(&self) -> bool {
        if self.name.is_some() {
            self.state.lock().await.arn = None;
        }
        self.name.is_some()
    }

    /// Leaves the consumer to the reader that has taken it over.
    pub(super) async fn disown(&self) {
        self.state.lock().await.is_ours = false;
    }

    /// Deregisters the consumer, if this client registered it and no group uses it.
    pub(super) async fn release(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        state.is_released = true;
        let is_ours_alone = state.is_ours && !self.is_shared();
        let Some(name) = self.name.as_deref().filter(|_| is_ours_alone) else {
            return Ok(());
        };
        match with_retries(|| self.api.deregister_consumer(&self.stream_arn, name)).await {
            Ok(()) => tracing::info!("deregistered the fan-out consumer {name}"),
            Err(failure) if failure.code == Code::NotFound => {}
            Err(failure) => {
                let left = format!("the fan-out consumer {name} stays registered, and is billed");
                return Err(failure.error.context(left));
            }
        }
        Ok(())
    }
}
