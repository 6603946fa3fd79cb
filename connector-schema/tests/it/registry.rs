//! The registry's client: logins, TLS, its cache, and which failure is whose.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use connector_base::{ByteSize, ErrorKind, Pipeline, Record, Result, Stop, Timestamp};
use connector_schema::{Definition, Encoder, Format, OAuthToken, Registry, ToJson};
use connector_testing::{
    Certificates, MemoryStream, Proxy, SchemaRegistry, eventually, in_time, unique_name,
};
use serde_json::{Value, json};

use crate::{
    apicurio, assert_bad, assert_error, body_of, decode_one, framed, json_of,
    stand_in::{Request, StandIn, no_schema},
    text,
};

fn long_schema(_: &Request) -> (u16, Value) {
    (200, json!({"schema": "\"long\""}))
}

/// A job that decodes `records` to JSON, and what it has written and set aside.
struct Job {
    output: MemoryStream,
    dead: MemoryStream,
}

impl Job {
    fn new() -> Self {
        Self {
            output: MemoryStream::new(1),
            dead: MemoryStream::new(1),
        }
    }

    async fn run(&self, registry: &Registry, records: Vec<Record>) -> Result<()> {
        let input = MemoryStream::new(1);
        input.append(0, records);
        let pipeline = Pipeline::new(input.source().stop(Stop::Latest))
            .output("dead", self.dead.sink())
            .decode_or("dead", ToJson::new(registry));
        in_time("the job", pipeline.run(self.output.sink()))
            .await
            .map(drop)
    }

    fn written(&self) -> Vec<String> {
        self.output.records()[0].iter().map(text).collect()
    }

    fn causes(&self) -> Vec<String> {
        let cause = |record: &Record| record.headers()[0].value().unwrap().to_vec();
        let dead = self.dead.records().remove(0);
        dead.iter()
            .map(|record| String::from_utf8(cause(record)).unwrap())
            .collect()
    }
}

#[tokio::test]
async fn each_kind_of_bad_record_is_set_aside_with_its_cause_and_spoils_no_neighbour() {
    let server = StandIn::with_avro(&[json!("string")]);
    let bad = [
        (framed(77, &[0]), "no schema with the id 77"),
        (
            Record::new(""),
            "no frame of a schema registry: it is empty",
        ),
        (Record::new("{}"), "looks like plain JSON"),
        (Record::new(vec![0_u8, 0, 0]), "ends within its schema id"),
        (framed(u32::MAX, &[0]), "negative"),
        (framed(1, &[]), "cut off"),
        (framed(1, &[0, 0]), "left over"),
        (
            framed(1, &[0xfe, 0xff, 0xff, 0xff, 0x0f]),
            "claims 2147483647 bytes",
        ),
    ];
    let records = bad
        .iter()
        .flat_map(|(record, _)| [record.clone(), framed(1, b"\x02a")]);
    let job = Job::new();
    job.run(&server.registry(), records.collect())
        .await
        .unwrap();
    assert_eq!(job.written(), [r#""a""#; 8]);
    assert_eq!(job.causes().len(), 8);
    for (found, (_, cause)) in job.causes().iter().zip(&bad) {
        assert!(
            found.contains(cause) && found.contains("split 0: at "),
            "{found}"
        );
    }
    assert_eq!(
        server.lines(),
        ["GET /schemas/ids/1", "GET /schemas/ids/77"]
    );
}

#[tokio::test]
async fn a_registry_that_knows_no_id_fails_the_job_unless_that_is_allowed() {
    let unknown = || vec![framed(2_000_000_000, &[0])];
    let job = Job::new();
    assert_error(
        job.run(&apicurio(), unknown()).await,
        ErrorKind::NotFound,
        "`allow_unknown_ids`",
    );
    assert!(job.causes().is_empty());

    let allowing = Registry::builder(SchemaRegistry::shared().url()).allow_unknown_ids(true);
    job.run(&allowing.build().unwrap(), unknown())
        .await
        .unwrap();
    assert_eq!(job.causes().len(), 1);
}

#[tokio::test]
async fn an_unknown_id_is_a_bad_record_though_a_known_one_comes_only_later_in_another_split() {
    let server = StandIn::with_avro(&[json!("long")]);
    let input = MemoryStream::new(2);
    input.append(0, [framed(77, &[2])]);
    let job = Job::new();
    let pipeline = Pipeline::new(input.source())
        .output("dead", job.dead.sink())
        .decode_or("dead", ToJson::new(server.registry()));
    let watching = async {
        eventually("a second try", async || server.lines().len() >= 2).await;
        input.append(1, [framed(1, &[2])]);
        eventually("the bad record", async || !job.causes().is_empty()).await;
        eventually("the good record", async || !job.written().is_empty()).await;
    };
    tokio::select! {
        ended = pipeline.run(job.output.sink()) => panic!("the job ended: {:?}", ended.err()),
        () = watching => {}
    }
    assert_eq!(job.written(), ["1"]);
    assert_eq!(job.causes().len(), 1);
}

#[tokio::test]
async fn a_refusal_or_a_wrong_answer_fails_the_job_even_after_a_known_id() {
    for (status, body, kind, words) in [
        (
            401,
            json!({"message": "secret"}),
            ErrorKind::Authentication,
            "check the credentials",
        ),
        (403, json!(null), ErrorKind::Authentication, "403"),
        (
            404,
            json!("a proxy's page"),
            ErrorKind::Config,
            "check the address",
        ),
        (301, json!(null), ErrorKind::Config, "redirects"),
        (
            200,
            json!("a web page"),
            ErrorKind::Config,
            "doesn't answer as Confluent's API",
        ),
        (
            200,
            json!({"schema": "{"}),
            ErrorKind::Config,
            "schema 2: can't use the Avro schema",
        ),
        (
            200,
            json!({"schema": " ".repeat(9 << 20)}),
            ErrorKind::Config,
            "over 8 MiB",
        ),
    ] {
        let server = StandIn::start(move |request| match request.line.as_str() {
            "GET /schemas/ids/1" => long_schema(request),
            _ => (status, body.clone()),
        });
        let job = Job::new();
        let result = job
            .run(&server.registry(), vec![framed(1, &[2]), framed(2, &[2])])
            .await;
        assert_error(result, kind, words);
        assert!(job.causes().is_empty());
    }
}

#[tokio::test]
async fn a_registry_that_is_overloaded_or_broken_is_asked_again() {
    let calls = AtomicUsize::new(0);
    let server = StandIn::start(move |request| match calls.fetch_add(1, SeqCst) {
        0 => (503, json!(null)),
        1 => (429, json!(null)),
        2 => (500, json!({"error_code": 50001, "message": "store"})),
        _ => long_schema(request),
    });
    let job = Job::new();
    job.run(&server.registry(), vec![framed(1, &[2])])
        .await
        .unwrap();
    assert_eq!(job.written(), ["1"]);
    assert_eq!(server.lines().len(), 4);
}

#[tokio::test]
async fn a_flood_of_unknown_ids_gets_past_a_rate_limit_and_a_new_id_is_still_found() {
    let calls = AtomicUsize::new(0);
    let server = StandIn::start(move |request| {
        let earlier_calls = calls.fetch_add(1, SeqCst);
        let is_registered = request.line.ends_with("/1") || earlier_calls > 42;
        match earlier_calls % 20 {
            19 => (429, json!(null)),
            _ if is_registered => long_schema(request),
            _ => no_schema(),
        }
    });
    let registry = server.registry();
    let job = Job::new();
    let flood = (1..=40).map(|id| framed(id, &[2]));
    job.run(&registry, flood.collect()).await.unwrap();
    assert_eq!(job.causes().len(), 39);
    assert_eq!(server.lines().len(), 42);

    assert_bad(registry.schema(7).await, "no schema with the id 7");
    job.run(&registry, vec![framed(7, &[4])]).await.unwrap();
    assert_eq!(job.written(), ["1", "2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_waits_out_an_outage_of_the_real_registry() {
    let definition = Definition::new(
        Format::Avro,
        r#"{"type": "fixed", "name": "One", "size": 1}"#,
    );
    let schema = apicurio().register(&unique_name("one"), &definition).await;
    let record = framed(schema.unwrap().id().unwrap(), &[0]);
    let server = SchemaRegistry::shared();
    let proxy: Proxy = server.start_proxy();
    let registry = Registry::builder(&server.url_through(&proxy));
    let registry = registry
        .request_timeout(Duration::from_secs(2))
        .build()
        .unwrap();

    proxy.refuse();
    assert!(registry.schema(1).await.unwrap_err().is_retryable());
    proxy.heal();
    proxy.stall();
    let before = proxy.connections();
    let job = Job::new();
    let healing = async {
        eventually("a retry", async || proxy.connections() >= before + 2).await;
        proxy.heal();
    };
    let (result, ()) = tokio::join!(job.run(&registry, vec![record]), healing);
    result.unwrap();
    assert_eq!(job.written(), [r#""AA==""#]);
}

#[tokio::test]
async fn each_way_to_log_in_is_sent_and_never_shown() {
    let server = StandIn::start(|_| (401, json!({"message": "p@ss"})));
    let with_user = server.url.replace("://", "://me:p%40ss@");
    let basic = "Basic bWU6cEBzcw==";
    for (builder, expected) in [
        (Registry::builder(&with_user), basic),
        (
            Registry::builder(&server.url).basic_auth("me", "p@ss"),
            basic,
        ),
        (
            Registry::builder(&with_user).bearer_token("p@ss\n"),
            "Bearer p@ss",
        ),
    ] {
        let shown = format!("{builder:?}");
        let registry = builder.build().unwrap();
        let shown = format!(
            "{shown} {registry:?} {:?}",
            registry.schema(1).await.unwrap_err()
        );
        assert!(
            !shown.contains("p@ss") && !shown.contains("p%40ss"),
            "{shown}"
        );
        assert_eq!(
            server.requests().pop().unwrap().authorization.unwrap(),
            expected
        );
    }
    for url in [
        "localhost:8081",
        "http://me:12/secret@127.0.0.1",
        "http://127.0.0.1/?key=secret",
    ] {
        let error = Registry::new(url).unwrap_err().to_string();
        assert!(
            error.contains("must be one URL") && !error.contains("secret"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_refused_token_is_replaced_once() {
    let server = StandIn::start(|request| match request.authorization.as_deref() {
        Some("Bearer 1") => long_schema(request),
        _ => (401, json!(null)),
    });
    let issued = Arc::new(AtomicUsize::new(0));
    let counter = issued.clone();
    let builder = Registry::builder(&server.url).oauth_tokens(move || {
        let token = counter.fetch_add(1, SeqCst).to_string();
        let expires = Timestamp::now() + Duration::from_secs(3600);
        std::future::ready(Ok(OAuthToken::new(token, expires)))
    });
    let registry = builder.build().unwrap();
    registry.schema(1).await.unwrap();
    registry.schema(2).await.unwrap();
    assert_eq!(issued.load(SeqCst), 2);
}

#[tokio::test]
async fn tls_checks_both_sides_and_its_failure_is_no_outage() {
    let ours = Certificates::generate();
    let strangers = Certificates::generate();
    let server = StandIn::start_with_tls(&ours, long_schema);
    let known = |url: &str| {
        Registry::builder(url).client_certificate(ours.client_certificate(), ours.client_key())
    };
    let trusting = known(&server.url).ca_file(ours.ca()).build().unwrap();
    trusting.schema(1).await.unwrap();
    for builder in [
        known(&server.url),
        known(&server.url).ca_file(strangers.ca()),
        known(&server.url.replace("127.0.0.1", "localhost")).ca_file(ours.ca()),
    ] {
        assert_error(
            builder.build().unwrap().schema(1).await,
            ErrorKind::Authentication,
            "TLS",
        );
    }
    assert_eq!(server.lines().len(), 1);
    assert_error(
        known("http://127.0.0.1").build(),
        ErrorKind::Config,
        "https://",
    );
}

#[tokio::test]
async fn the_cache_drops_what_was_used_longest_ago_but_not_what_a_fetch_needs() {
    let server = StandIn::start(long_schema);
    let builder = Registry::builder(&server.url).cache_size(ByteSize::b(2500));
    let registry = builder.build().unwrap();
    for id in [1, 2, 1, 3, 1, 2] {
        registry.schema(id).await.unwrap();
    }
    let asked = [1, 2, 3, 2].map(|id| format!("GET /schemas/ids/{id}"));
    assert_eq!(server.lines(), asked);

    let job = Job::new();
    let records = (0..100).map(|index| framed(10 + index % 10, &[2]));
    job.run(&registry, records.collect()).await.unwrap();
    assert_eq!(job.written().len(), 100);
    assert_eq!(server.lines().len(), 4 + 10);
}

#[tokio::test]
async fn a_subject_cannot_steer_the_path_and_nothing_is_registered_unasked() {
    let server = StandIn::start(|_| (200, json!({"id": 258, "schema": "\"long\""})));
    let registry = server.registry();
    let encoder = Encoder::new(registry.latest("../a b?c#d").await.unwrap());
    assert_eq!(encoder.encode(&1).unwrap(), &[0_u8, 0, 0, 1, 2, 2][..]);
    assert_error(
        registry.latest("..").await,
        ErrorKind::Config,
        "name of a subject",
    );
    let wrong = Definition::new(Format::Avro, "\"lung\"");
    assert_error(
        registry.register("a", &wrong).await,
        ErrorKind::Config,
        "nothing was registered",
    );
    assert_eq!(
        server.lines(),
        ["GET /subjects/..%2Fa%20b%3Fc%23d/versions/latest"]
    );
}

#[tokio::test]
async fn a_circle_of_references_is_refused() {
    let circle = json!([{"name": "A", "subject": "a", "version": 1}]);
    let reply = json!({"id": 1, "schema": "\"A\"", "references": circle});
    let server = StandIn::start(move |_| (200, reply.clone()));
    assert_error(
        server.registry().schema(1).await,
        ErrorKind::Config,
        "circle",
    );
}

#[tokio::test]
async fn references_are_followed_through_the_real_registry() {
    let registry = apicurio();
    let space = unique_name("space").replace('-', "_");
    let subject = |name: &str| format!("{space}/{name}");
    let full = |name: &str| format!("{space}.{name}");
    let record = |name: &str, types: &[&str]| {
        let field = |kind: &&str| json!({"name": kind.to_lowercase(), "type": kind});
        let fields: Vec<_> = types.iter().map(field).collect();
        let text = json!({"type": "record", "name": name, "namespace": space, "fields": fields});
        let mut definition = Definition::new(Format::Avro, text.to_string());
        for kind in types.iter().filter(|kind| **kind != "long") {
            definition = definition.reference(full(kind), subject(kind), 1);
        }
        definition
    };
    // Both sides of the top record refer to one type.
    let mut id = 0;
    for (name, types) in [
        ("Money", &["long"][..]),
        ("Left", &["Money"]),
        ("Right", &["Money"]),
        ("Top", &["Left", "Right"]),
    ] {
        let schema = registry
            .register(&subject(name), &record(name, types))
            .await;
        id = schema.unwrap().id().unwrap();
    }
    let top = apicurio().schema(id).await.unwrap();
    let json = r#"{"left":{"money":{"long":1}},"right":{"money":{"long":2}}}"#;
    assert_eq!(json_of(&top, &[2, 4]).unwrap(), json);
    apache_avro::Schema::parse_str(top.text()).unwrap();

    let draft = "http://json-schema.org/draft-07/schema#";
    let cents = json!({"$schema": draft, "title": space, "type": "integer"});
    let cents = Definition::new(Format::Json, cents.to_string());
    registry.register(&subject("cents"), &cents).await.unwrap();
    let order =
        json!({"$schema": draft, "title": space, "properties": {"cents": {"$ref": "cents.json"}}});
    let order = Definition::new(Format::Json, order.to_string());
    let order = order.reference("cents.json", subject("cents"), 1);
    registry.register(&subject("order"), &order).await.unwrap();
    let order = registry.latest(&subject("order")).await.unwrap();
    assert_bad(body_of(&order, r#"{"cents":"1"}"#), "want integer");
    let value = Encoder::new(order).encode_json(br#"{"cents":1}"#).unwrap();
    let read = decode_one(&ToJson::new(&registry), Record::new(value)).await;
    assert_eq!(text(&read.unwrap()), r#"{"cents":1}"#);

    assert_error(
        registry.latest(&subject("none")).await,
        ErrorKind::NotFound,
        "none",
    );
}
