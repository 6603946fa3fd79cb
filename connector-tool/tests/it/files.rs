//! Copies between files, standard input and standard output.

use std::{io::Write, process::Stdio};

use connector_testing::eventually_blocking;
use serde_json::json;

use crate::harness::{Folder, Running, events, json_lines, sorted};

#[test]
fn the_samples_merge_in_event_time_order() {
    let (folder, samples) = (
        Folder::new(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/../samples"),
    );
    std::os::unix::fs::symlink(samples, folder.path("samples")).unwrap();
    let all = folder.shell("cat samples/*").success();
    let finished = folder.run("copy samples - --time-field time --max-drift 0s");
    assert_eq!(
        finished.ends(0, &["copied 600 records"]).stdout,
        sorted(&all)
    );
}

#[test]
fn several_sources_keep_to_the_drift_and_watermarks_keep_their_promise() {
    let folder = Folder::new();
    folder.write("a", events(0, 0..3000));
    folder.write("more/b", events(1, 0..3000));
    folder.write("more/c", events(7, 0..3000));
    let options = "--time-field ts --max-drift 2s --out-of-order 1s --buffer 64KiB --threads 3";
    let output = folder.run(&format!(
        "copy a more - {options} --sink-format records --watermarks"
    ));
    let (mut watermark, mut records) = (None, 0);
    for line in json_lines(&output.success()) {
        if let Some(next) = line["watermark"].as_i64() {
            assert!(watermark.replace(next) < Some(next));
        } else {
            let ahead = line["timestamp"].as_i64().unwrap() - watermark.unwrap();
            assert!((1..=3001).contains(&ahead), "{line} is {ahead} ms ahead");
            records += 1;
        }
    }
    assert_eq!(records, 9000);
}

#[test]
fn fields_give_the_time_and_the_key() {
    let folder = Folder::new();
    let value = r#"{"at":{"time":"2025-01-01 01:00:00+01:00"},"user":"é"}"#;
    folder.write("in", value);
    let output =
        folder.run("copy in - --time-field at.time --key-field user --sink-format records");
    let expected = json!({"split": "in", "position": "1", "timestamp": 1_735_689_600_000_u64, "key": "é", "value": value, "headers": []});
    assert_eq!(json_lines(&output.success()), [expected]);
}

#[test]
fn standard_input_is_read_whole_however_small_the_buffer() {
    let folder = Folder::new();
    folder.write(
        "a",
        events(0, 0..5000)
            + &events(0, 5000..5001).replace('}', &format!(",\"x\":\"{}\"}}", "x".repeat(300_000))),
    );
    folder.write("b", events(1, 0..5000));
    folder.write("c", events(9, 0..5000));
    let script =
        "gzip < a | connector copy - b <(cat c) - --time-field ts --max-drift 0s --buffer 4KiB";
    let all = ["a", "b", "c"].map(|name| folder.read(name)).concat();
    assert!(folder.shell(script).success() == sorted(&all));
}

#[test]
fn a_quiet_pipe_is_passed_on_at_once_and_goes_idle() {
    let folder = Folder::new();
    folder.write("file", events(1, 0..100));
    let mut command =
        folder.command("copy - file out --time-field ts --max-drift 0s --idle-timeout 200ms");
    command.stdin(Stdio::piped());
    let mut running = Running::start(command);
    let mut input = running.child.stdin.take().unwrap();
    input.write_all(events(0, 0..1).as_bytes()).unwrap();
    eventually_blocking("every line", || folder.read("out").lines().count() == 101);
    drop(input);
    running.wait().ends(0, &["copied 101 records"]);
}

#[test]
fn a_closed_standard_output_ends_the_copy_quietly() {
    let finished = Folder::new()
        .shell("connector copy - - < <(yes) | head -n 2")
        .ends(0, &[]);
    assert_eq!((&*finished.stdout, &*finished.stderr), ("y\ny\n", ""));
}

#[test]
fn an_existing_output_is_left_alone() {
    let folder = Folder::new();
    folder.write("in", "a\n");
    folder.write("out", "mine\n");
    for arguments in [
        "copy in out",
        "copy in out --checkpoint-dir state",
        "copy in out --checkpoint-dir state",
    ] {
        folder.run(arguments).ends(1, &["out already exists"]);
        assert_eq!(folder.read("out"), "mine\n");
    }
}

#[test]
fn a_missing_file_or_folder_is_named_and_the_corrected_call_works() {
    let folder = Folder::new();
    folder.write("in", "a\n");
    folder
        .run("copy absent out --checkpoint-dir state")
        .ends(1, &["can't read absent"]);
    assert!(!folder.path("out").exists());
    folder
        .run("copy in absent/out --checkpoint-dir state")
        .ends(1, &["can't write to absent/out"]);
    folder.run("copy in out --checkpoint-dir state").success();
    assert_eq!(folder.read("out"), "a\n");
}

#[test]
fn nothing_that_the_copy_writes_into_its_input_folder_is_read() {
    let folder = Folder::new();
    folder.write("in", "{\"k\":1}\nbad\n");
    for _ in 0..2 {
        let script =
            "connector copy . out --key-field k --checkpoint-dir state --bad-records bad 2>> log";
        folder.shell(script).success();
        assert_eq!(folder.read("out"), "{\"k\":1}\n");
        assert_eq!(folder.read("bad").lines().count(), 1);
    }
    let folder = Folder::new();
    folder.write("in", "a\n");
    folder.write("out", "old\n");
    folder.shell("connector copy . - >> out").success();
    assert_eq!(folder.read("out"), "old\na\n");
}

#[test]
fn an_unreadable_time_is_named_and_the_copy_resumes_once_it_is_corrected() {
    let folder = Folder::new();
    let text = |third: &str| events(0, 0..2) + third + &events(0, 3..5);
    let arguments = "copy in out --time-field ts --checkpoint-dir state";
    for (third, why) in [
        ("{\"ts\":\"soon\"}\n", "\"soon\""),
        ("{}\n", "no such field"),
        ("{\"ts\":17\n", "cut off"),
    ] {
        folder.write("in/a.jsonl", text(third));
        folder
            .run(arguments)
            .ends(1, &["a.jsonl", "line 3", why, "--bad-records"]);
    }
    folder.write("in/a.jsonl", text(&events(0, 2..3)));
    folder.run(arguments).success();
    assert_eq!(folder.read("out"), events(0, 0..5));
}

#[test]
fn every_kind_of_bad_record_can_be_set_aside() {
    let folder = Folder::new();
    let good = r#"{"ts":1,"k":1}"#;
    let values = [
        json!(good),
        json!("{\"k\":1}"),
        json!("{\"ts\":1}"),
        json!("{\"ts\":1,\n\"k\":1}"),
        json!(null),
        json!(good),
    ];
    let lines = values.map(|value| json!({ "value": value }).to_string() + "\n");
    folder.write("in", lines.concat() + "no record\n");
    let arguments =
        "copy in - --source-format records --time-field ts --key-field k --bad-records bad";
    let finished = folder
        .run(arguments)
        .ends(0, &["copied 2 records", "5 set aside"]);
    assert_eq!(finished.stdout, format!("{good}\n{good}\n"));

    let mut bad = json_lines(&folder.read("bad"));
    bad.sort_by_key(|record| record["position"].to_string());
    let expected = [
        ("2", "\"ts\""),
        ("3", "\"k\""),
        ("4", "newline"),
        ("5", "null value"),
        ("7", "records format"),
    ];
    assert_eq!(bad.len(), expected.len());
    for (record, (line, why)) in bad.iter().zip(expected) {
        assert_eq!(record["position"], line);
        assert!(
            record["headers"][0]["value"]
                .as_str()
                .unwrap()
                .contains(why),
            "{record}"
        );
    }
    assert_eq!(bad[4]["value"], "no record");
}

#[test]
fn a_value_that_a_line_cannot_hold_stops_the_copy() {
    let folder = Folder::new();
    folder.write("in", "{\"value\":\"a\"}\n{\"value\":\"b\\nc\"}\n");
    let finished = folder.run("copy in - --source-format records");
    assert!(
        !finished
            .ends(1, &["split in", "2", "use the records format"])
            .stdout
            .contains('b')
    );
}
