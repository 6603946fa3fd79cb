//! A process has only one first signal, so a test runs this executable again to send it.

use std::process::{self, Command};

use connector_base::signals::Signals;
use connector_testing::in_time;

const IS_CHILD: &str = "CONNECTOR_TEST_SIGNALS";
const TEST: &str = "signals::the_future_alone_turns_a_signal_into_a_request_to_stop";
const LAST_WORDS: &str = "stopped cleanly";

#[tokio::test]
async fn the_future_alone_turns_a_signal_into_a_request_to_stop() {
    if std::env::var_os(IS_CHILD).is_some() {
        let stop = Signals::watch().unwrap().stop_requested();
        let kill = format!("kill -TERM {}", process::id());
        Command::new("sh").args(["-c", &kill]).status().unwrap();
        in_time("the request to stop", stop).await;
        println!("{LAST_WORDS}");
        return;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", TEST, "--nocapture"]);
    let output = child.env(IS_CHILD, "true").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains(LAST_WORDS));
}
