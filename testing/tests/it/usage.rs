//! Measuring a child process.

use std::time::Duration;

use bytesize::ByteSize;
use connector_testing::{Program, Usage};

#[test]
fn a_childs_peak_and_cpu_time_outlast_it() {
    let script = "import time\nblock = b'x' * 80_000_000\ndel block\n\
                  start = time.process_time()\nwhile time.process_time() < start + 0.3: pass";
    let mut child = Program::python(&[], script).command().spawn().unwrap();
    let (status, usage) = Usage::wait(&mut child);
    assert!(status.success());
    assert!(
        (ByteSize::mb(80)..ByteSize::mb(160)).contains(&usage.peak_memory()),
        "{usage:?}"
    );
    assert!(usage.cpu() >= Duration::from_millis(280), "{usage:?}");
}
