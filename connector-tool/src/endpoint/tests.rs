use super::*;

const ARN: &str = "arn:aws:kinesis:eu-west-1:123456789012:stream/orders";

fn parse(text: &str) -> Result<Endpoint, String> {
    Endpoint::parse(text.as_ref())
}

fn stream(text: &str) -> Stream {
    match parse(text).unwrap() {
        Endpoint::Stream(stream) => stream,
        path => panic!("{path:?}"),
    }
}

#[test]
fn each_spelling_gives_its_address_and_topics() {
    for (text, system, address, topics) in [
        ("kafka://b:1,a:2/t", System::Kafka, "a:2,b:1", &["t"][..]),
        (
            "KAFKA://[::1]/t,u/",
            System::Kafka,
            "[::1]:9092",
            &["t", "u"],
        ),
        ("pulsar://h:1/t", System::Pulsar, "pulsar://h:1", &["t"]),
        (
            "pulsar+ssl://h/a/b/%C3%A9",
            System::Pulsar,
            "pulsar+ssl://h:6651",
            &["a/b/é"],
        ),
        ("kinesis://orders", System::Kinesis, "orders", &[]),
        (ARN, System::Kinesis, ARN, &[]),
    ] {
        let stream = stream(text);
        assert_eq!((stream.system, stream.address.as_str()), (system, address));
        assert_eq!(stream.topics, topics);
    }
}

#[test]
fn a_query_holds_settings_a_pattern_and_a_name() {
    let kinesis = stream("kinesis://s?region=r&endpoint=http://127.0.0.1:4567/");
    assert_eq!(
        kinesis.options.get("endpoint"),
        Some("http://127.0.0.1:4567/")
    );
    let kafka = stream("kafka://h?pattern=a.+%26?&name=n");
    assert_eq!(kafka.pattern.as_deref(), Some("a.+&?"));
    assert_eq!(kafka.options, Options::default());
    assert_eq!(Endpoint::Stream(kafka).name(), "n");
}

#[test]
fn anything_else_is_a_path() {
    for text in [
        "-",
        "a/b.jsonl",
        "12:30.log",
        "./kafka://x",
        r"C:\data",
        "what?.txt",
    ] {
        assert_eq!(parse(text), Ok(Endpoint::Path(text.into())));
    }
    assert_eq!(parse("file:///a%20b"), Ok(Endpoint::Path("/a b".into())));
}

// Checkpoints are matched by these names, so they must never change.
#[test]
fn a_name_ignores_order_and_settings() {
    for (text, name) in [
        (
            "kafka://B:1,a/u,t?sasl.password=x",
            "kafka://a:9092,b:1/t,u",
        ),
        ("kafka://a:1?pattern=t.*", "kafka://a:1?pattern=t.*"),
        ("pulsar://h/a/b/c?token=x", "pulsar://h:6650/a/b/c"),
        (
            "kinesis://s?endpoint=http://h&region=r",
            "kinesis://s?region=r",
        ),
        (ARN, ARN),
        ("S3://b/p/?region=r", "s3://b/p"),
        ("s3://b/p?name=old&region=r", "old"),
        ("-", "stdin"),
    ] {
        assert_eq!(parse(text).unwrap().name(), name);
    }
}

#[test]
fn a_malformed_endpoint_is_refused_with_the_cause() {
    let long = "x".repeat(MAX_LEN + 1);
    for (text, why) in [
        ("kafka://h:9092", "topic is missing"),
        ("kafka:///t", "host is missing"),
        ("kafka://h:99999/t", "port"),
        ("kafka:/h/t", "two slashes"),
        ("kafka://h/t?pattern=x", "not both"),
        ("kafka://h/t?x", "KEY=VALUE"),
        ("kafka://u:p@h/t", NO_CREDENTIALS),
        ("kinesis://s?endpoint=http://u:p@h", NO_CREDENTIALS),
        ("kinesis://s?lease_endpoint=http://u:p@h", NO_CREDENTIALS),
        ("s3://u:p/q@b/", NO_CREDENTIALS),
        ("s3:///p/", "bucket is missing"),
        ("kinesis://", "name is missing"),
        ("arn:aws:s3:::bucket", "ARN is like"),
        ("http://h/t", "http:// is unknown"),
        ("", "empty"),
        (&long, "limit"),
    ] {
        let message = parse(text).unwrap_err();
        assert!(message.contains(why), "{text:.50}: {message}");
    }
}

#[test]
fn mutated_endpoints_never_panic_and_no_refusal_quotes_them() {
    let seeds = [
        "kafka://a:1,[::1]:2/t,u?password=hunter2",
        "pulsar+ssl://me:hunter2@h/a/b/c",
        ARN,
    ];
    let alphabet: Vec<char> = ":/?&=@%,[]+é0\0".chars().collect();
    let mut random = fastrand::Rng::with_seed(4);
    let mut refused = 0;
    for _ in 0..20_000 {
        let mut text: Vec<char> = random.choice(seeds).unwrap().chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=text.len());
            let end = (at + random.usize(..3)).min(text.len());
            text.splice(at..end, random.choice(&alphabet).copied());
        }
        match parse(&String::from_iter(text)) {
            Ok(endpoint) => assert!(!endpoint.name().is_empty()),
            Err(message) => {
                refused += 1;
                assert!(!message.contains("hunter2"), "{message}");
            }
        }
    }
    assert!(refused > 1000);
}
