//! One connection to a broker, shared by its consumers and producers.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use connector_base::{Error, ErrorKind, Result};
use connector_net::Address;
use pulsar::proto::{BaseCommand, base_command::Type};
use tokio::{
    io::AsyncRead,
    sync::{Notify, mpsc, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    command,
    frame::{self, Frame},
    inbox::{Entry, Inbox},
    lock,
    receipts::Receipts,
    refusal::{refusal, unexpected_reply},
    socket::{BUFFER, CLIENT_VERSION, PROTOCOL_VERSION, fill, handshake, write},
    transport::Transport,
    watcher::WatchNews,
};
use crate::id::EntryId;

/// Frames may be this much over the broker's limit: a list of topics is, and so is a message that
/// was stored under a higher one.
const FRAME_MARGIN: usize = 64 << 20;

/// What waits for the broker's frames under an id.
pub(super) enum Listener {
    Reply(oneshot::Sender<Result<Box<BaseCommand>>>),
    Consumer(Arc<Inbox>),
    Receipts(Arc<Receipts>),
    /// Is given the name of each deleted topic that a watcher matches.
    Deletions(Box<dyn Fn(&str) + Send>),
}

impl Listener {
    fn fail(self, error: &Error) {
        match self {
            Self::Reply(reply) => drop(reply.send(Err(error.clone()))),
            Self::Consumer(inbox) => inbox.fail(error.clone()),
            Self::Deletions(_) => {}
            Self::Receipts(receipts) => receipts.end(error.clone()),
        }
    }
}

struct Shared {
    /// After a failure, its error.
    listeners: Mutex<Result<HashMap<u64, Listener>>>,
    /// Whole frames. Each sender awaits an answer before it queues more, and a
    /// silent broker ends the connection, which bounds this.
    outbound: mpsc::UnboundedSender<Bytes>,
    challenged: Notify,
}

/// Dropping it closes the socket, and with it every consumer and producer at the broker.
pub(super) struct Connection {
    shared: Arc<Shared>,
    next_id: AtomicU64,
    address: Address,
    timeout: Duration,
    pub max_message_size: usize,
    pub has_watchers: bool,
    pub leaves_marks: bool,
    _task: AbortOnDropHandle<()>,
}

impl Connection {
    /// Connects to `address`. If that is a proxy, `target` is the broker behind it.
    pub async fn open(
        transport: Arc<Transport>,
        address: Address,
        target: Option<Address>,
    ) -> Result<Self> {
        let context = format!("Pulsar at {address}");
        let limit = transport.timeout;
        let opened = timeout(limit, handshake(&transport, &address, target)).await;
        let opened = opened.unwrap_or_else(|_| Err(no_answer(limit)));
        let (stream, buffer, greeting) = opened.map_err(|error| error.context(&context))?;
        let (outbound, queue) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            listeners: Mutex::new(Ok(HashMap::new())),
            outbound,
            challenged: Notify::new(),
        });
        let running = shared.clone();
        let task = tokio::spawn(async move {
            let (reader, writer) = tokio::io::split(stream);
            let frame_limit = greeting.max_message_size + FRAME_MARGIN;
            let Err(error) = tokio::select! {
                ended = running.read(reader, buffer, frame_limit, limit) => ended,
                ended = write(writer, queue) => ended,
                ended = running.answer_challenges(&transport) => ended,
            };
            let error = error.context(context);
            tracing::debug!("a connection has ended: {error:#}");
            let listeners = std::mem::replace(&mut *lock(&running.listeners), Err(error.clone()));
            for listener in listeners.unwrap_or_default().into_values() {
                listener.fail(&error);
            }
        });
        Ok(Self {
            shared,
            next_id: AtomicU64::new(0),
            address,
            timeout: limit,
            max_message_size: greeting.max_message_size,
            has_watchers: greeting.has_watchers,
            leaves_marks: greeting.leaves_marks,
            _task: AbortOnDropHandle::new(task),
        })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn is_open(&self) -> bool {
        lock(&self.shared.listeners).is_ok()
    }

    /// Requests, consumers and producers draw from one series of ids, so one map routes to them all.
    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn listen(&self, listener: Listener) -> Result<u64> {
        let id = self.new_id();
        lock(&self.shared.listeners)
            .as_mut()
            .map_err(|error| error.clone())?
            .insert(id, listener);
        Ok(id)
    }

    pub fn forget(&self, id: u64) {
        self.shared.remove(id);
    }

    /// Sends a command that has no answer. A failure shows at the listeners.
    pub fn send(&self, command: &BaseCommand) {
        self.shared.send(command);
    }

    /// Sends a producer's entries, which are whole frames. Their answers come to its listener.
    pub fn send_frames(&self, frames: Bytes) {
        let _ = self.shared.outbound.send(frames);
    }

    /// Whether the broker still serves this consumer or producer, as far as is known.
    pub fn serves(&self, id: u64) -> bool {
        lock(&self.shared.listeners)
            .as_ref()
            .is_ok_and(|all| all.contains_key(&id))
    }

    /// Sends the command that `build` makes for a request id, and waits for the answer.
    pub async fn request<M: prost::Message>(
        &self,
        build: impl FnOnce(u64) -> M,
    ) -> Result<Box<BaseCommand>> {
        struct Waiting<'a>(&'a Connection, u64);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.forget(self.1);
            }
        }
        let (sender, reply) = oneshot::channel();
        let waiting = Waiting(self, self.listen(Listener::Reply(sender))?);
        self.shared.send(&build(waiting.1));
        let reply = async { reply.await.unwrap_or_else(|_| Err(unexpected_reply())) };
        self.in_time(reply).await
    }

    /// Waits for an answer of the broker's, up to the timeout.
    pub async fn in_time<T>(&self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(self.timeout, answer).await.unwrap_or_else(|_| {
            Err(no_answer(self.timeout).context(format_args!("Pulsar at {}", self.address)))
        })
    }
}

impl Shared {
    fn send(&self, command: &impl prost::Message) {
        let _ = self.outbound.send(frame::encode(command, 0));
    }

    fn remove(&self, id: u64) -> Option<Listener> {
        lock(&self.listeners).as_mut().ok()?.remove(&id)
    }

    fn with_listener(&self, id: u64, visit: impl FnOnce(&mut Listener)) {
        if let Ok(Some(listener)) = lock(&self.listeners).as_mut().map(|all| all.get_mut(&id)) {
            visit(listener);
        }
    }

    fn with_inbox(&self, id: u64, visit: impl FnOnce(&Inbox)) {
        self.with_listener(id, |listener| {
            if let Listener::Consumer(inbox) = listener {
                visit(inbox);
            }
        });
    }

    fn receipt(&self, producer: u64, sequence: u64, result: Result<EntryId>) {
        self.with_listener(producer, |listener| {
            if let Listener::Receipts(receipts) = listener {
                receipts.note(sequence, result);
            }
        });
    }

    fn fail(&self, id: u64, error: &Error) {
        if let Some(listener) = self.remove(id) {
            listener.fail(error);
        }
    }

    /// Reads until a failure. A broker that is silent for half of `silence_limit` is pinged.
    async fn read(
        &self,
        mut stream: impl AsyncRead + Unpin,
        mut buffer: BytesMut,
        limit: usize,
        silence_limit: Duration,
    ) -> Result<Infallible> {
        let mut pinged = false;
        loop {
            while let Some(frame) = frame::decode(&mut buffer, limit)? {
                self.dispatch(frame)?;
            }
            buffer.reserve(BUFFER);
            match timeout(silence_limit / 2, fill(&mut stream, &mut buffer)).await {
                Ok(filled) => {
                    filled?;
                    pinged = false;
                }
                Err(_) if pinged => return Err(no_answer(silence_limit)),
                Err(_) => {
                    self.send(&command!(Ping, ping: CommandPing {}));
                    pinged = true;
                }
            }
        }
    }

    fn dispatch(
        &self,
        Frame {
            command,
            entry,
            news,
        }: Frame,
    ) -> Result<()> {
        if let Some(message) = &command.message {
            let id = (&message.message_id).into();
            self.with_inbox(message.consumer_id, |inbox| {
                inbox.push(Entry { id, bytes: entry })
            });
        } else if let Some(receipt) = &command.send_receipt {
            let id = receipt.message_id.as_ref();
            let id = id.map_or(EntryId::EARLIEST, EntryId::from);
            self.receipt(receipt.producer_id, receipt.sequence_id, Ok(id));
        } else if let Some(failed) = &command.send_error {
            self.receipt(
                failed.producer_id,
                failed.sequence_id,
                Err(refusal(failed.error, &failed.message)),
            );
        } else if let Some(failed) = &command.error {
            let error = refusal(failed.error, &failed.message);
            // This id means the connection itself, as when renewed credentials are refused.
            if failed.request_id == u64::MAX {
                return Err(error);
            }
            self.fail(failed.request_id, &error);
        } else if let Some(closed) = &command.close_consumer {
            self.fail(closed.consumer_id, &moved());
        } else if let Some(closed) = &command.close_producer {
            self.fail(closed.producer_id, &moved());
        } else if let Some(ended) = &command.reached_end_of_topic {
            self.with_inbox(ended.consumer_id, Inbox::terminate);
        } else if let Some(update) = &news.update {
            self.with_listener(update.watcher_id, |listener| {
                if let Listener::Deletions(deleted) = listener {
                    for topic in &update.deleted {
                        deleted(topic);
                    }
                }
            });
        } else if command.auth_challenge.is_some() {
            self.challenged.notify_one();
        } else if command.r#type == i32::from(Type::Ping) {
            self.send(&command!(Pong, pong: CommandPong {}));
        } else if let Some(Listener::Reply(reply)) =
            answered(&command, &news).and_then(|id| self.remove(id))
        {
            let _ = reply.send(Ok(Box::new(command)));
        }
        Ok(())
    }

    async fn answer_challenges(&self, transport: &Transport) -> Result<Infallible> {
        loop {
            self.challenged.notified().await;
            tracing::debug!("the broker has found the credentials expired, so they are renewed");
            transport.forget_token().await;
            let response = Some(transport.credentials().await?);
            self.send(&command!(AuthResponse, auth_response: CommandAuthResponse {
                client_version: Some(CLIENT_VERSION.into()),
                response,
                protocol_version: Some(PROTOCOL_VERSION),
            }));
        }
    }
}

/// The id of the request that `command` answers.
fn answered(command: &BaseCommand, news: &WatchNews) -> Option<u64> {
    macro_rules! first_of {
        ($($reply:ident),*) => { None$(.or(command.$reply.as_ref().map(|reply| reply.request_id)))* };
    }
    first_of!(
        success,
        producer_success,
        lookup_topic_response,
        partition_metadata_response,
        get_last_message_id_response,
        get_topics_of_namespace_response,
        get_schema_response,
        get_or_create_schema_response,
        consumer_stats_response
    )
    .or_else(|| command.ack_response.as_ref()?.request_id)
    .or_else(|| Some(news.success.as_ref()?.request_id))
}

fn moved() -> Error {
    Error::new(
        ErrorKind::Unavailable,
        "the broker has unloaded or moved the topic",
    )
}

fn no_answer(limit: Duration) -> Error {
    Error::new(ErrorKind::Unavailable, format!("no answer in {limit:?}"))
}
