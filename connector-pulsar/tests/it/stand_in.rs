//! What a single healthy broker can't show: redirects, a proxy, and replies that make no sense.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::BytesMut;
use connector_pulsar::{
    PulsarSource,
    base::{ErrorKind, Stop},
};
use futures::StreamExt;
use pulsar::{
    message::{Codec, Message},
    proto::{self, BaseCommand, base_command::Type, command_lookup_topic_response::LookupType},
};
use tokio::{io::AsyncWriteExt, net::TcpListener};
use tokio_util::codec::{Encoder, FramedRead};

use crate::{
    reading::{assert_error, read, try_read},
    topic::{Topic, values},
};

/// A broker that says every topic is plain, and answers lookups as it is told to.
struct StandIn {
    url: String,
    requests: Arc<Mutex<Vec<BaseCommand>>>,
}

impl StandIn {
    /// `lookup` gets the request's id, and gives the bytes to send.
    async fn start(lookup: impl Fn(u64) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("pulsar://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let log = requests.clone();
        let answer = Arc::new(move |request: BaseCommand| {
            log.lock().unwrap().push(request.clone());
            let mut reply = BaseCommand::default();
            if request.connect.is_some() {
                reply.set_type(Type::Connected);
                reply.connected = Some(Default::default());
            } else if let Some(asked) = request.partition_metadata {
                reply.set_type(Type::PartitionedMetadataResponse);
                reply
                    .partition_metadata_response
                    .get_or_insert_default()
                    .request_id = asked.request_id;
            } else {
                return request
                    .lookup_topic
                    .map_or(Vec::new(), |asked| lookup(asked.request_id));
            }
            frame(reply)
        });
        tokio::spawn(async move {
            loop {
                let (reader, mut writer) = listener.accept().await.unwrap().0.into_split();
                let (mut reader, answer) = (FramedRead::new(reader, Codec), answer.clone());
                tokio::spawn(async move {
                    while let Some(Ok(request)) = reader.next().await {
                        let _ = writer.write_all(&answer(request.command)).await;
                    }
                });
            }
        });
        Self { url, requests }
    }

    fn source(&self, topic: &str) -> PulsarSource {
        PulsarSource::new(&self.url, [topic]).stop(Stop::Latest)
    }
}

fn frame(command: BaseCommand) -> Vec<u8> {
    let mut bytes = BytesMut::new();
    Codec
        .encode(
            Message {
                command,
                payload: None,
            },
            &mut bytes,
        )
        .unwrap();
    bytes.into()
}

fn point_to(url: &str, request_id: u64, response: LookupType, through_proxy: bool) -> Vec<u8> {
    let answer = proto::CommandLookupTopicResponse {
        request_id,
        broker_service_url: Some(url.into()),
        response: Some(response.into()),
        authoritative: Some(true),
        proxy_through_service_url: Some(through_proxy),
        ..Default::default()
    };
    frame(BaseCommand {
        r#type: Type::LookupResponse.into(),
        lookup_topic_response: Some(answer),
        ..Default::default()
    })
}

#[tokio::test]
async fn a_lookup_is_followed_through_a_redirect_to_the_owner() {
    let topic = Topic::plain();
    topic.send(["a"]).await;
    let second =
        StandIn::start(|id| point_to(topic.server.url(), id, LookupType::Connect, false)).await;
    let url = second.url.clone();
    let first = StandIn::start(move |id| point_to(&url, id, LookupType::Redirect, false)).await;
    assert_eq!(
        values(&read(first.source(&topic.name).listener_name("outside")).await),
        ["a"]
    );
    let asked = second
        .requests
        .lock()
        .unwrap()
        .iter()
        .find_map(|request| request.lookup_topic.clone())
        .unwrap();
    assert!(asked.authoritative());
    assert_eq!(asked.advertised_listener_name(), "outside");
}

#[tokio::test]
async fn a_proxy_is_told_which_broker_is_wanted() {
    let proxy =
        StandIn::start(|id| point_to("pulsar://127.0.0.1:1", id, LookupType::Redirect, true)).await;
    assert_error(
        try_read(proxy.source("a")).await,
        ErrorKind::Unavailable,
        "redirected 20 times",
    );
    let requests = proxy.requests.lock().unwrap();
    let greetings = requests
        .iter()
        .filter_map(|request| request.connect.as_ref());
    assert!(
        greetings
            .map(|greeting| greeting.proxy_to_broker_url())
            .eq(["", "127.0.0.1:1"])
    );
}

#[tokio::test]
async fn a_malformed_reply_is_an_error() {
    let replies: [(&[u8], _); 3] = [
        (b"\xff\xff\xff\xff", "over the limit"),
        (b"\0\0\0\x04\xff\xff\xff\xff", "truncated"),
        (b"\0\0\0\x05\0\0\0\x01\xff", "unreadable"),
    ];
    for (reply, words) in replies {
        let broker = StandIn::start(move |_| reply.into()).await;
        assert_error(
            try_read(broker.source("a")).await,
            ErrorKind::InvalidData,
            words,
        );
    }
}

#[tokio::test]
async fn a_broker_that_goes_silent_is_given_up() {
    let broker = StandIn::start(|_| Vec::new()).await;
    let source = broker
        .source("a")
        .request_timeout(Duration::from_millis(500));
    assert_error(
        try_read(source).await,
        ErrorKind::Unavailable,
        "no answer in 500ms",
    );
}
