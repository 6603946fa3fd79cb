//! Builds and runs the benchmarks' peers in Java, with libraries from Maven Central.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

const POM: &str = include_str!("pom.xml");

/// A `java` command that finds the class `name`, which is compiled from `source` unless it has been.
pub fn command(name: &str, source: &str) -> Command {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("java-peers");
    fs::create_dir_all(&folder).unwrap();
    let step = |name: &str, text: &str, program: &str, arguments: &[&str]| {
        let done = folder.join(format!("{name}.done"));
        if fs::read_to_string(&done).is_ok_and(|built| built == text) {
            return;
        }
        fs::write(folder.join(name), text).unwrap();
        run(Command::new(program).args(arguments).current_dir(&folder));
        fs::write(done, text).unwrap();
    };
    let copy = "dependency:copy-dependencies";
    let maven = ["-q", "-B", copy, "-DoutputDirectory=lib"];
    step("pom.xml", POM, "mvn", &maven);
    let file = format!("{name}.java");
    step(
        &file,
        source,
        "javac",
        &["-proc:none", "-cp", "lib/*", &file],
    );

    let mut java = Command::new("java");
    java.current_dir(&folder).args(["-cp", ".:lib/*"]);
    java
}

/// Runs `command` to its end, and gives what it has printed.
pub fn run(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output();
    let output = output.expect("the Java peers need Java 17 and Maven");
    let out = String::from_utf8_lossy(&output.stdout);
    let err = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {out}{err}");
    out.into_owned()
}
