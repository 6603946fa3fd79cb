//! The examples in `--help` and on the crate's first page, shell completions and man pages.

use crate::harness::Folder;

#[test]
fn the_commands_on_the_first_page_print_what_it_shows() {
    let source = include_str!("../../src/main.rs");
    let (_, example) = source.split_once("//! ```text\n").unwrap();
    let (example, _) = example.split_once("//! ```").unwrap();
    let folder = Folder::new();
    let mut printed = String::new();
    let mut shown = Vec::new();
    for line in example.lines() {
        let line = line.strip_prefix("//! ").unwrap();
        match line.strip_prefix("$ ") {
            Some(command) => printed += &folder.shell(command).success(),
            None => shown.push(line),
        }
    }
    assert!(!shown.is_empty());
    assert_eq!(printed.lines().collect::<Vec<_>>(), shown);
}

#[test]
fn every_example_in_the_help_is_a_call_that_parses() {
    let folder = Folder::new();
    for command in ["", "copy", "seek", "completions", "man"] {
        let help = folder.run(&format!("{command} --help")).success();
        let (_, examples) = help.split_once("Examples:").unwrap();
        let examples = examples.replace("\\\n", " ");
        let calls: Vec<_> = examples
            .lines()
            .filter_map(|line| line.strip_prefix("  connector "))
            .collect();
        assert!(calls.len() >= 2, "{help}");
        for call in calls {
            // A wrong argument is reported before a later `--help` is seen, and nothing is run.
            let arguments = call.split(['>', '|']).next().unwrap();
            folder.run(&format!("{arguments} --help")).success();
        }
    }
    folder.run("copy a b --no-such-flag --help").ends(2, &[]);
}

#[test]
fn bash_completes_commands_and_options() {
    let folder = Folder::new();
    let complete = |words: &str, previous: &str, typed: &str| {
        let script = format!(
            "source <(connector completions bash); COMP_WORDS=({words} {typed}); \
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _connector connector {typed} {previous}; \
             echo ${{COMPREPLY[@]}}"
        );
        folder.shell(&script).success()
    };
    assert_eq!(complete("connector", "connector", "sav"), "savepoint\n");
    assert_eq!(complete("connector copy", "copy", "--max"), "--max-drift\n");
    for shell in ["zsh", "fish"] {
        let script = folder.run(&format!("completions {shell}")).success();
        assert!(script.contains("max-drift"), "{shell}");
    }
    folder.run("completions dos").ends(2, &["zsh"]);
}

#[test]
fn each_command_has_a_man_page() {
    let folder = Folder::new();
    let overview = folder.run("man").success();
    assert!(overview.contains(".TH connector 1"), "{overview}");
    assert!(overview.contains(r"connector\-copy(1)"), "{overview}");
    let copy = folder.run("man copy").success();
    assert!(copy.contains(r"\-\-max\-drift") && copy.contains("kinesis://"));

    folder.run("man --dir pages/man1").success();
    assert_eq!(folder.read("pages/man1/connector.1"), overview);
    assert_eq!(folder.read("pages/man1/connector-copy.1"), copy);
    folder.run("man paste").ends(2, &["no such command"]);
}
