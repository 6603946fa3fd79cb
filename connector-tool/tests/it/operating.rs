//! What an operator sees and controls: metrics, the terminal and the rate.

use std::time::{Duration, Instant};

use crate::harness::{BINARY, Folder, events, json_lines};

#[cfg(feature = "prometheus")]
#[test]
fn metrics_are_served_for_prometheus() {
    use std::net::TcpListener;

    let folder = Folder::new();
    folder.write("in/a\"b", events(0, 0..100_000));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let copy =
        "copy in out --time-field ts --rate 500 --checkpoint-dir state --checkpoint-interval 100ms";
    folder
        .run(&format!("{copy} --metrics-addr {address}"))
        .ends(1, &["can't serve metrics", &address]);
    folder
        .run("copy in out --metrics-addr 9464")
        .ends(2, &["HOST:PORT"]);

    let scraper = connector_testing::Scraper::reserve();
    let _running = folder.start(&format!("{copy} --metrics-addr {}", scraper.address()));
    let names = [
        "records_in_total",
        "records_out_total",
        "watermark_seconds",
        "checkpoint_size_bytes",
    ];
    connector_testing::eventually_blocking("every metric", || {
        let page = scraper.page();
        let is_positive = |line: &str| {
            line.rsplit(' ')
                .next()
                .unwrap()
                .parse()
                .is_ok_and(|value: f64| value > 0.0)
        };
        let has = |name| {
            page.lines()
                .any(|line| line.starts_with(&format!("connector_{name}")) && is_positive(line))
        };
        names.into_iter().all(has) && page.contains(r#"split="a\"b""#)
    });
}

/// Runs the binary on a terminal, and gives all that it showed.
pub fn on_terminal(folder: &Folder, arguments: &str) -> String {
    let spawn = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
    folder
        .shell(&format!(
            "TERM=xterm python3 -c '{spawn}' '{BINARY}' {arguments}"
        ))
        .success()
}

#[test]
fn a_terminal_shows_the_rate_the_watermark_and_the_split_that_holds_the_others() {
    let folder = Folder::new();
    folder.write("in/slow", events(0, 0..300));
    folder.write("in/fast", events(99, 0..10));
    let shown = on_terminal(
        &folder,
        "copy in out --time-field ts --max-drift 0s --rate 150",
    );
    for text in [
        "/s",
        "watermark 2025-01-01T00:00:",
        "held by slow",
        "copied 310 records",
    ] {
        assert!(shown.contains(text), "no {text:?} in {shown:?}");
    }
}

#[test]
fn data_on_a_terminal_is_shown_and_not_obeyed() {
    let folder = Folder::new();
    folder.write("in", "a\tb\u{1b}[2J\u{9b}\n");
    for sink in ["-", "/dev/stdout", "/dev/tty"] {
        assert_eq!(
            on_terminal(&folder, &format!("copy in {sink} --quiet")),
            "a\tb\\u{1b}[2J\\u{9b}\r\n"
        );
    }
    assert_eq!(folder.run("copy in -").success(), folder.read("in"));
}

#[test]
fn records_on_a_terminal_are_the_same_json_with_nothing_to_obey() {
    let folder = Folder::new();
    let line = r#"{"key":"\u202e","value":"\u009b2J\u007f","timestamp":5,"headers":[{"key":"\u200f","value":"é"}]}"#;
    folder.write("in/\u{2066}", format!("{line}\n"));
    let copy = "copy in - --quiet --format records";
    let shown = on_terminal(&folder, copy);
    let is_plain = |each: char| each.is_ascii_graphic() || "é\r\n".contains(each);
    assert!(shown.chars().all(is_plain), "{shown:?}");
    assert_eq!(json_lines(&shown), json_lines(&folder.run(copy).success()));
}

#[test]
fn two_signals_end_a_copy_whose_standard_error_is_full() {
    use std::{io::Write, process::Stdio};

    use rustix::{
        fs::{OFlags, fcntl_setfl},
        process::{Pid, Signal, kill_process},
    };

    let (_unread, mut full) = std::io::pipe().unwrap();
    fcntl_setfl(&full, OFlags::NONBLOCK).unwrap();
    while full.write(b"x").is_ok() {}
    fcntl_setfl(&full, OFlags::empty()).unwrap();

    let folder = Folder::new();
    let mut command = folder.command("copy - out");
    let mut child = command.stdin(Stdio::piped()).stderr(full).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(b"a first line\n").unwrap();
    connector_testing::eventually_blocking("the first line", || {
        folder.read("out") == "a first line\n"
    });
    // Two signals that come together count as one, so they are repeated.
    connector_testing::eventually_blocking("the exit", || {
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        child.try_wait().unwrap().is_some()
    });
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn the_rate_is_an_upper_bound() {
    let folder = Folder::new();
    folder.write("in", events(0, 0..150));
    let start = Instant::now();
    assert_eq!(
        folder.run("copy in - --rate 100 --queue-limit 1").success(),
        folder.read("in")
    );
    assert!(start.elapsed() > Duration::from_secs(1));
}
