//! Sinks that end in `/`, Parquet, and S3 as a source, with pyarrow and DuckDB on the other side.

use std::{collections::BTreeMap, fs, path::Path};

use connector_schema::{Definition, Format, Registry};
use connector_testing::{Program, SeaweedFs, eventually_blocking, unique_name};
use serde_json::{Value, json};

use crate::{
    harness::{Folder, events, json_lines, sorted},
    kafka::Topic,
    schemas::{ORDER_TIME, avro_orders, from_hex, order, order_schema, python, registry},
};

const PACKAGES: [&str; 3] = ["duckdb==2.0.1", "fastavro==1.15.0", "pyarrow==27.0.0"];

fn folder_with_s3() -> Folder {
    let variables = SeaweedFs::OPTIONS.map(|(key, value)| (key.to_uppercase(), value));
    Folder::new().with_environment(variables)
}

fn s3_url(path: &str) -> String {
    format!("s3://{path}?endpoint={}", SeaweedFs::shared().endpoint())
}

/// Registers an Avro schema, and gives the frame of its values.
fn register(subject: &str, schema: String) -> Vec<u8> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let registered = runtime.enable_all().build().unwrap().block_on(async {
        let definition = Definition::new(Format::Avro, schema);
        let client = Registry::new(registry()).unwrap();
        client.register(subject, &definition).await.unwrap()
    });
    [&[0][..], &registered.id().unwrap().to_be_bytes()].concat()
}

/// The contents of each published file that is directly in `folder`, by its name.
fn published(folder: &Path) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        if name.starts_with("part-") {
            files.insert(name, fs::read_to_string(entry.path()).unwrap());
        }
    }
    files
}

/// The codec of the one Parquet file in `folder` and its rows, as pyarrow reads them.
fn read_parquet(folder: &Path) -> (String, Vec<Value>) {
    let script = "import glob, json, sys, pyarrow.parquet as pq; \
                  [file] = map(pq.ParquetFile, glob.glob(sys.argv[1] + '/*.parquet')); \
                  codec = file.metadata.row_group(0).column(0).compression; \
                  print(json.dumps([codec, file.read().to_pylist()], default=str))";
    serde_json::from_str(&Program::python(&PACKAGES, script).run([folder])).unwrap()
}

#[test]
fn avro_of_two_versions_becomes_hourly_parquet_through_a_kill() {
    const COUNT: &str = "1200";
    let lake = python(&PACKAGES, "connector-arrow/tests/it/programs/lake.py");
    let topic = Topic::new(3);
    let frames = ["1", "2"].map(|version| register(&topic.name, lake.run(["schema", version])));
    let mut values = Vec::new();
    for (line, number) in lake.run(["encode", COUNT]).lines().zip(0..) {
        let (version, body) = line.split_once(' ').unwrap();
        let frame = frames[usize::from(version == "2")].clone();
        values.push((number % 3, [frame, from_hex(body)].concat()));
    }
    topic.write_bytes(values);

    let folder = folder_with_s3();
    let archive = |sink: &str, state: &str| {
        let copy = format!(
            "copy {} {sink} --schema-registry {} --sink-format parquet --bucket dt=%F/hour=%H \
             --time-field placed --max-drift 10m --until latest --checkpoint-dir {state} \
             --checkpoint-interval 100ms",
            topic.url,
            registry()
        );
        let running = folder.start(&format!("{copy} --rate 20"));
        folder.wait_for_checkpoints(state, 3);
        running.kill();
        folder.run(&copy).success();
    };

    archive("lake/", "state");
    lake.run(["check", COUNT, folder.path("lake").to_str().unwrap()]);

    let s3 = SeaweedFs::shared();
    let prefix = format!("{}/lake", s3.create_bucket());
    archive(&s3_url(&format!("{prefix}/")), "state-of-s3");
    lake.run(["check", COUNT, &prefix, s3.endpoint()]);
}

#[test]
fn json_becomes_parquet_by_a_schema_in_a_file_or_in_the_registry() {
    let folder = Folder::new();
    folder.write("order.avsc", order_schema().to_string());
    let misfit = json!({"customer": "ada", "placed": "", "cents": 0.5});
    folder.write("in", format!("{}\n{misfit}\n{}\n", order(0), order(1)));
    let orders = vec![order(0), order(1)];

    let parquet = "--sink-format parquet --bad-records bad";
    folder
        .run(&format!("copy in by-file/ {parquet} --schema order.avsc"))
        .ends(0, &["1 set aside"]);
    let read = read_parquet(&folder.path("by-file"));
    assert_eq!(read, ("SNAPPY".to_owned(), orders.clone()));

    let name = unique_name("orders");
    avro_orders(&name, &[0]);
    let encode = format!("--schema-registry {} --encode {name}-value", registry());
    folder
        .run(&format!(
            "copy in by-subject/ {parquet} {encode} --compression zstd"
        ))
        .ends(0, &["1 set aside"]);
    let read = read_parquet(&folder.path("by-subject"));
    assert_eq!(read, ("ZSTD".to_owned(), orders));

    folder
        .run("copy in none/ --sink-format parquet --schema missing.avsc")
        .ends(1, &["missing.avsc"]);
}

#[test]
fn parquet_is_the_same_with_decode_and_can_have_the_origin() {
    let topic = Topic::new(1);
    let mut values = avro_orders(&topic.name, &[5, 5]);
    values.insert(1, b"no frame".to_vec());
    topic.write_bytes(values.into_iter().map(|value| (0, value)));
    let folder = Folder::new();
    folder.write("order.avsc", order_schema().to_string());
    for (lake, options) in [
        ("plain", ""),
        ("decoded", "--decode"),
        ("by-file", "--decode --schema order.avsc"),
    ] {
        let copy = format!(
            "copy {} {lake}/ --until latest --schema-registry {} --sink-format parquet \
             --origin-columns --bucket %F/%H {ORDER_TIME} --bad-records bad {options}",
            topic.url,
            registry()
        );
        folder.run(&copy).ends(0, &["1 set aside"]);
        let (_, rows) = read_parquet(&folder.path(lake).join("2025-01-01/05"));
        assert_eq!(rows.len(), 2);
        for (row, offset) in rows.iter().zip([0, 2]) {
            assert_eq!(row["cents"], order(5)["cents"]);
            assert_eq!(row["_topic"], topic.name);
            assert_eq!(row["_offset"], offset);
        }
    }
}

#[test]
fn lines_roll_by_bucket_by_size_and_by_the_limit_on_open_files() {
    let folder = Folder::new();
    // Ten events a second, for a minute and a half.
    let written = events(0, 0..900);
    folder.write("in", &written);
    folder
        .run("copy in lake/ --time-field ts --bucket %F/%H%M --roll-size 4KiB")
        .success();
    for (minute, numbers) in [("0000", 0..600), ("0001", 600..900)] {
        let files = published(&folder.path("lake/2025-01-01").join(minute));
        assert!(files.len() > 1, "{:?}", files.keys());
        let lines: String = files.into_values().collect();
        assert_eq!(lines, events(0, numbers));
    }
    assert_eq!(sorted(&folder.run("copy lake/ -").success()), written);

    let alternating = [0..1, 600..601, 1..2].map(|numbers| events(0, numbers));
    folder.write("mixed", alternating.concat());
    let options = "--time-field ts --out-of-order 1h --bucket %F/%H%M";
    for (limit, files) in [(1, 2), (2, 1)] {
        let copy = format!("copy mixed {limit}/ {options} --open-files {limit}");
        folder.run(&copy).success();
        let first_minute = folder.path(&format!("{limit}/2025-01-01/0000"));
        assert_eq!(published(&first_minute).len(), files);
    }
}

#[test]
fn a_file_of_its_roll_age_appears_while_the_copy_goes_on() {
    let (topic, written) = Topic::skewed(1, 10);
    let folder = Folder::new();
    let copy = |lake: &str, age: &str| {
        folder.start(&format!(
            "copy {} {lake}/ --roll-age {age} --checkpoint-dir {lake}-state --checkpoint-interval 100ms",
            topic.url
        ))
    };
    let _patient = copy("hourly", "1h");
    let _prompt = copy("prompt", "0s");
    eventually_blocking("the files", || {
        String::from_iter(published(&folder.path("prompt")).into_values()) == written
    });
    eventually_blocking("a checkpoint of all records", || {
        let shown = folder.run("inspect hourly-state --json").stdout;
        let shown: Value = serde_json::from_str(&shown).unwrap_or_default();
        shown["splits"][0]["position"] == 10
    });
    assert_eq!(published(&folder.path("hourly")), BTreeMap::new());
}

#[test]
fn a_prefix_in_s3_is_read_like_a_folder_and_can_be_resumed() {
    let s3 = SeaweedFs::shared();
    let bucket = s3.create_bucket();
    let texts = [0, 1, 2].map(|split| events(split, 0..50));
    s3.request("PUT", &format!("{bucket}/in/a"), &texts[0]);
    s3.request("PUT", &format!("{bucket}/in/deep/b"), &texts[1]);
    let folder = folder_with_s3();
    let source = s3_url(&format!("{bucket}/in/"));
    let options = "- --time-field ts --max-drift 0s --checkpoint-dir state";
    let copy = format!("copy {source} {options}");
    assert_eq!(folder.run(&copy).success(), sorted(&texts[..2].concat()));

    s3.request("PUT", &format!("{bucket}/in/c"), &texts[2]);
    let renamed = format!("copy {source}&name=s3://{bucket}/in {options}");
    assert_eq!(folder.run(&renamed).success(), texts[2]);

    let seek = format!("seek state {source} --to earliest");
    folder.run(&seek).success();
    assert_eq!(
        sorted(&folder.run(&copy).success()),
        sorted(&texts.concat())
    );
    folder
        .run(&format!("copy {source} - --line-limit 10"))
        .ends(1, &["--line-limit"]);
}

#[test]
fn rolling_files_in_s3_are_not_replaced_after_a_kill_until_a_clean_stop() {
    let (topic, written) = Topic::skewed(1, 10);
    let folder = folder_with_s3();
    let bucket = SeaweedFs::shared().create_bucket();
    let archive = s3_url(&format!("{bucket}/archive/"));
    let copy = |sink: &str| format!("copy {} {sink} --checkpoint-dir state", topic.url);
    let running = folder.start(&format!("{} --checkpoint-interval 100ms", copy(&archive)));
    eventually_blocking("the flag", || {
        let keys = SeaweedFs::shared().keys(&bucket);
        keys.iter().any(|key| key.ends_with("-unpublished"))
    });
    running.kill();

    let changed = format!("{} --until latest --allow-changed-destination", copy("-"));
    folder.run(&changed).ends(1, &["may not be published yet"]);
    let resumed = format!("{} --until latest", copy(&archive));
    folder.run(&resumed).success();
    assert_eq!(folder.run(&changed).success(), "");
    assert_eq!(folder.run(&format!("copy {archive} -")).success(), written);
}

#[test]
fn an_archive_of_records_in_s3_gives_back_keys_and_times() {
    let (topic, written) = Topic::skewed(2, 20);
    let folder = folder_with_s3();
    let archive = s3_url(&format!("{}/archive/", SeaweedFs::shared().create_bucket()));
    let options = "--format records --bucket %F --until latest";
    folder
        .run(&format!("copy {} {archive} {options}", topic.url))
        .success();
    let read = folder.run(&format!("copy {archive} - --format records"));
    let mut values = String::new();
    for record in json_lines(&read.success()) {
        let value = record["value"].as_str().unwrap();
        let event: Value = serde_json::from_str(value).unwrap();
        assert_eq!(record["key"], event["id"]);
        assert_eq!(record["timestamp"], event["ts"]);
        values += &format!("{value}\n");
    }
    assert_eq!(sorted(&values), written);
}

#[test]
fn a_folder_that_holds_the_sink_is_read_without_it() {
    let folder = Folder::new();
    folder.write("in/a", "a\n");
    for _ in 0..2 {
        folder.run("copy in in/lake/").success();
    }
    let files = published(&folder.path("in/lake"));
    assert_eq!(Vec::from_iter(files.into_values()), ["a\n", "a\n"]);
}

#[test]
fn a_wrong_call_for_rolling_files_is_refused_and_touches_nothing() {
    let folder = Folder::new();
    folder.write("in/a", "a\n");
    let s3 = "?endpoint=http://127.0.0.1:1";
    let parquet = "--sink-format parquet";
    let registry = "--schema-registry http://127.0.0.1:1";
    for (arguments, why) in [
        ("in out --bucket %F", "--bucket needs a sink that ends in /"),
        ("in out --roll-size 1MiB", "ends in /"),
        ("in - --roll-age 1m", "ends in /"),
        ("in out --open-files 2", "ends in /"),
        ("in out/ --bucket %F", "--bucket needs --time-field"),
        ("in out/ --format records --watermarks", "a file or -"),
        ("in out/ --schema s", "needs --sink-format parquet"),
        ("in out/ --origin-columns", "needs --sink-format parquet"),
        ("in out/ --compression zstd", "needs --sink-format parquet"),
        ("in in/", "both a source and the sink"),
        ("in out/ --checkpoint-dir ./out", "a folder of its own"),
        (&format!("in out {parquet} --schema s"), "ends in /"),
        (&format!("in out/ {parquet}"), "--schema FILE"),
        (&format!("in out/ {parquet} {registry}"), "or --schema"),
        (
            &format!("in out/ {parquet} {registry} --schema s"),
            "needs --decode",
        ),
        (&format!("in s3://b/out{s3}"), "end its prefix with /"),
        (&format!("in s3://me:hunter2@b/{s3}"), "AWS_ACCESS_KEY_ID"),
        (
            &format!("s3://b/p&secret_access_key=hunter2{s3} -"),
            "AWS_ACCESS_KEY_ID",
        ),
    ] {
        let stderr = folder
            .run(&format!("copy {arguments}"))
            .ends(2, &[why])
            .stderr;
        assert!(!stderr.contains("hunter2"), "{stderr}");
        assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 1);
    }
}

#[test]
fn parquet_can_be_left_uncompressed() {
    let folder = Folder::new();
    folder.write("order.avsc", order_schema().to_string());
    folder.write("in", order(0).to_string());
    folder
        .run("copy in lake/ --sink-format parquet --schema order.avsc --compression none")
        .success();
    let read = read_parquet(&folder.path("lake"));
    assert_eq!(read, ("UNCOMPRESSED".to_owned(), vec![order(0)]));
}
