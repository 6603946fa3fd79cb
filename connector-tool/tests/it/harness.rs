//! Runs the binary in a folder of its own.

use std::{
    fs::{self, File},
    io::{Read, Seek},
    os::unix::fs::FileExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use connector_testing::eventually_blocking;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{TempDir, tempdir, tempfile};

pub const BINARY: &str = env!("CARGO_BIN_EXE_connector");

/// The working directory of some calls. Their arguments are given as one text, split at white space.
pub struct Folder {
    root: TempDir,
    environment: Vec<(String, String)>,
}

impl Folder {
    pub fn new() -> Self {
        // No call may find real credentials, or look for them on the network.
        let environment = [
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_ACCESS_KEY_ID", connector_testing::Kinesis::ACCESS_KEY),
            (
                "AWS_SECRET_ACCESS_KEY",
                connector_testing::Kinesis::SECRET_KEY,
            ),
        ];
        let (root, none) = (tempdir().unwrap(), Vec::new());
        Self {
            root,
            environment: none,
        }
        .with_environment(environment)
    }

    pub fn with_environment(
        mut self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let pairs = pairs
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()));
        self.environment.extend(pairs);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// A file's text, or none if it doesn't exist yet.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(arguments.split_whitespace());
        command
    }

    /// A shell script, in which `connector` is the binary.
    pub fn shell(&self, script: &str) -> Finished {
        self.start_shell(script).wait()
    }

    pub fn start_shell(&self, script: &str) -> Running {
        let mut command = self.program("bash");
        let script = format!("set -o pipefail; connector() {{ \"$0\" \"$@\"; }}; {script}");
        command.args(["-c", &script, BINARY]);
        Running::start(command)
    }

    fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (key, _) in
            std::env::vars_os().filter(|(key, _)| key.to_string_lossy().starts_with("AWS_"))
        {
            command.env_remove(key);
        }
        command.envs(self.environment.iter().cloned());
        command.current_dir(self.root.path()).stdin(Stdio::null());
        command
    }

    pub fn start(&self, arguments: &str) -> Running {
        Running::start(self.command(arguments))
    }

    pub fn run(&self, arguments: &str) -> Finished {
        self.start(arguments).wait()
    }

    /// What `connector checkpoints --json` lists.
    pub fn checkpoints(&self, location: &str) -> Vec<Value> {
        serde_json::from_str(
            &self
                .run(&format!("checkpoints {location} --json"))
                .success(),
        )
        .unwrap()
    }

    /// What `connector inspect --json` shows.
    pub fn inspect(&self, location: &str) -> Value {
        let shown = self.run(&format!("inspect {location} --json")).success();
        serde_json::from_str(&shown).unwrap()
    }

    /// The position of each split that `connector inspect` shows.
    pub fn positions(&self, location: &str) -> Vec<Value> {
        let inspection = self.inspect(location);
        let splits = inspection["splits"].as_array().unwrap().iter();
        splits.map(|split| split["position"].clone()).collect()
    }

    /// Waits until `location` has `more` checkpoints beyond those that it has now.
    pub fn wait_for_checkpoints(&self, location: &str, more: u64) {
        let last = || {
            let listed = self.run(&format!("checkpoints {location} --json")).stdout;
            let listed: Vec<Value> = serde_json::from_str(&listed).unwrap_or_default();
            listed.last().map_or(0, |last| last["id"].as_u64().unwrap())
        };
        let wanted = last() + more;
        eventually_blocking("checkpoints", || last() >= wanted);
    }
}

/// A call that is under way. Dropping it kills it.
pub struct Running {
    pub child: Child,
    stdout: File,
    stderr: File,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let (stdout, stderr) = (tempfile().unwrap(), tempfile().unwrap());
        command
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        Self {
            child: command.spawn().unwrap(),
            stdout,
            stderr,
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Whether it has printed `text` to standard error so far.
    pub fn has_said(&self, text: &str) -> bool {
        let mut bytes = vec![0; self.stderr.metadata().unwrap().len() as usize];
        // The call shares the file's offset, so that must not move.
        self.stderr.read_exact_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).contains(text)
    }

    /// Sends SIGKILL, to a call that must still be running.
    pub fn kill(self) -> Finished {
        self.signal(Signal::KILL);
        let finished = self.wait();
        assert_eq!(finished.status, None, "it had ended: {}", finished.stderr);
        finished
    }

    pub fn wait(mut self) -> Finished {
        eventually_blocking("the end of the call", || {
            self.child.try_wait().unwrap().is_some()
        });
        let text = |mut file: &File| {
            let mut bytes = Vec::new();
            file.rewind()
                .and_then(|()| file.read_to_end(&mut bytes))
                .unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        Finished {
            status: self.child.wait().unwrap().code(),
            stdout: text(&self.stdout),
            stderr: text(&self.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub struct Finished {
    /// None if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Checks that it succeeded, and gives its standard output.
    #[track_caller]
    pub fn success(self) -> String {
        self.ends(0, &[]).stdout
    }

    /// Checks the exit status, and that standard error has each of `texts`.
    #[track_caller]
    pub fn ends(self, status: i32, texts: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        for text in texts {
            assert!(
                self.stderr.contains(text),
                "no {text:?} in: {}",
                self.stderr
            );
        }
        self
    }
}

/// JSON lines with a time in `ts` and a unique `id`, the `split`th of some whose times advance at
/// different rates and never coincide. Sorting them as text sorts them by time.
pub fn events(split: u64, numbers: std::ops::Range<u64>) -> String {
    let line = |number| {
        let time = 1_735_689_600_000 + number * 100 * (split + 1) + split;
        format!("{{\"ts\":{time},\"id\":\"{split}-{number}\"}}\n")
    };
    numbers.map(line).collect()
}

/// The lines of `text`, sorted.
pub fn sorted(text: &str) -> String {
    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
    lines.sort_unstable();
    lines.concat()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}
