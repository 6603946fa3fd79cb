//! The dashboard and the alert rules, against `promtool` and a running copy; and a standby's probes.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use connector_testing::{Scraper, eventually_blocking};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    harness::{Folder, events},
    kafka::Topic,
};

fn path(name: &str) -> PathBuf {
    let crate_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    crate_folder.join("../monitoring").join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

#[track_caller]
fn promtool(arguments: &[&str], file: &Path) {
    let output = Command::new("promtool").args(arguments).arg(file).output();
    let output = output.expect("scripts/setup installs promtool");
    let said = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&said)
    );
}

fn metrics_named_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|each: char| !each.is_ascii_alphanumeric() && each != '_');
    words
        .filter(|word| word.starts_with("connector_"))
        .collect()
}

/// A series as its name and the names of its labels, less those that Prometheus adds.
fn shape(series: &str) -> Vec<&str> {
    let (name, labels) = series.split_once(['{', ' ']).unwrap_or((series, ""));
    let labels = labels.split_inclusive("=\"").filter_map(|part| {
        let before = part.strip_suffix("=\"")?;
        before.rsplit([',', ' ']).next()
    });
    let own = labels.filter(|label| !["job", "instance"].contains(label));
    [name].into_iter().chain(own).collect()
}

#[test]
fn the_alert_rules_are_valid_and_each_fires_in_its_test() {
    promtool(&["check", "rules", "--lint-fatal"], &path("alerts.yml"));
    promtool(&["test", "rules"], &path("alerts.test.yml"));
    let tests = read("alerts.test.yml");
    for line in read("alerts.yml").lines() {
        if let Some((_, alert)) = line.split_once("- alert: ") {
            assert!(tests.contains(&format!("alertname: {alert}\n")), "{alert}");
        }
    }
}

#[test]
fn every_query_of_the_dashboard_is_valid() {
    let dashboard: Value = serde_json::from_str(&read("dashboard.json")).unwrap();
    let mut rules = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap();
            let query = query.replace("$__rate_interval", "1m");
            rules.push(json!({"record": format!("query:{}", rules.len()), "expr": query}));
        }
    }
    assert!(rules.len() > 10);
    let folder = Folder::new();
    let file = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    folder.write("rules.yml", file.to_string());
    promtool(&["check", "rules"], &folder.path("rules.yml"));
}

#[test]
fn a_running_copy_has_every_metric_that_the_dashboard_the_alerts_and_the_manual_name() {
    let (topic, _) = Topic::skewed(2, 50_000);
    let folder = Folder::new();
    folder.write("in/lost", events(0, 0..50_000));
    folder.write("in/kept", events(1, 0..50_000));
    let scraper = Scraper::reserve();
    let command = format!(
        "copy in {} out --time-field ts --max-drift 0s --rate 200 --skip-lost-records \
         --checkpoint-dir state --checkpoint-interval 200ms --metrics-addr {}",
        topic.url,
        scraper.address()
    );
    // The count of losses has no series before the first.
    let first = folder.start(&command);
    scraper.wait_for("connector_records_in_total", "lost", |n| n > 0.0);
    first.signal(Signal::TERM);
    first.wait().success();
    fs::remove_file(folder.path("in/lost")).unwrap();
    let _second = folder.start(&command);

    let texts = ["dashboard.json", "alerts.yml", "../docs/metrics.md"].map(read);
    let mut missing: BTreeSet<_> = texts
        .iter()
        .flat_map(|text| metrics_named_in(text))
        .collect();
    missing.remove("connector_base");
    assert!(missing.len() > 15);
    let mut page = String::new();
    eventually_blocking("every metric", || {
        page = scraper.page();
        let served = metrics_named_in(&page);
        let before = missing.len();
        missing.retain(|name| !served.contains(name));
        if missing.len() != before {
            eprintln!("still missing: {missing:?}");
        }
        missing.is_empty()
    });

    // The rules are tested on series that look like the real ones.
    let served: BTreeSet<_> = page.lines().map(shape).collect();
    for line in read("alerts.test.yml").lines() {
        if let Some((_, series)) = line.split_once("- series: ") {
            let shape = shape(series);
            assert!(shape == ["up"] || served.contains(&shape), "{series}");
        }
    }
    // Its advice to add help texts aside, promtool finds no fault with the page.
    folder.write("page", &page);
    let check = folder.shell("promtool check metrics < page");
    let mut faults = check.stderr.lines();
    assert!(
        faults.all(|fault| fault.ends_with("no help text")),
        "{}",
        check.stderr
    );
}

#[test]
fn a_standby_is_alive_and_becomes_ready_when_it_takes_over() {
    let folder = Folder::new();
    folder.write("in", events(0, 0..50_000));
    let start = |scraper: &Scraper| {
        folder.start(&format!(
            "copy in out --rate 100 --checkpoint-dir state --standby 60s --metrics-addr {}",
            scraper.address()
        ))
    };
    let of_first = Scraper::reserve();
    let first = start(&of_first);
    assert_eq!(of_first.probes_when("running"), [200, 200]);
    let of_second = Scraper::reserve();
    let second = start(&of_second);
    eventually_blocking("the wait", || second.has_said("standing by"));
    assert_eq!(of_second.probes_when("standby"), [200, 503]);
    first.signal(Signal::TERM);
    first.wait().success();
    assert_eq!(of_second.probes_when("running"), [200, 200]);
}
