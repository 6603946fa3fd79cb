//! Every Rust block in the repository's Markdown is an excerpt of code that the tests run.
//!
//! The compiler does the rest: a function that no test calls is a warning, and warnings fail CI.

use std::fs;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

/// A text file of the repository.
struct File {
    /// From the repository's root.
    path: String,
    text: String,
}

impl File {
    fn new(path: &str, text: &str) -> Self {
        Self {
            path: path.to_owned(),
            text: text.to_owned(),
        }
    }

    /// The changelog is left out, since it may show the code of an earlier release.
    fn is_page(&self) -> bool {
        self.path.ends_with(".md") && self.path != "CHANGELOG.md"
    }

    fn is_test(&self) -> bool {
        let has_tests = self.path.contains("/tests/") || self.path.starts_with("docs/");
        has_tests && self.path.ends_with(".rs") && self.path != "docs/released.rs"
    }

    /// Whether it is an example that has tests of its own, or that a test includes as a module.
    fn is_tested_example(&self, files: &[File]) -> bool {
        let Some((package, name)) = self.path.split_once("/examples/") else {
            return false;
        };
        let manifest = format!("{package}/Cargo.toml");
        let as_target = format!("name = \"{}\"\ntest = true", name.trim_end_matches(".rs"));
        let as_module = format!("/examples/{name}\"]");
        files.iter().any(|file| {
            let is_target = file.path == manifest && file.text.contains(&as_target);
            is_target || (file.is_test() && file.text.contains(&as_module))
        })
    }

    /// Indentation doesn't count. Nor does the `pub(crate)` by which a test reaches into an example.
    fn contains(&self, block: &[&str]) -> bool {
        let lines: Vec<_> = self
            .text
            .lines()
            .map(|line| line.trim_start().trim_start_matches("pub(crate) "))
            .collect();
        !block.is_empty() && lines.windows(block.len()).any(|window| window == block)
    }
}

fn repository() -> Vec<File> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let is_source = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name == "target")
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(root).into_iter().filter_entry(is_source) {
        let entry = entry.unwrap();
        let path = entry.path().strip_prefix(root).unwrap().to_string_lossy();
        if let Some((_, "md" | "rs" | "toml")) = path.rsplit_once('.') {
            files.push(File::new(&path, &fs::read_to_string(entry.path()).unwrap()));
        }
    }
    files
}

/// What is wrong with the pages among `files`, a line for each block.
fn faults(files: &[File]) -> Vec<String> {
    let tested: Vec<_> = files
        .iter()
        .filter(|file| file.is_test() || file.is_tested_example(files))
        .collect();
    let mut faults = Vec::new();
    for page in files.iter().filter(|file| file.is_page()) {
        let mut lines = page.text.lines().map(str::trim_start).zip(1..);
        while let Some((line, number)) = lines.next() {
            let Some(language) = line.strip_prefix("```") else {
                continue;
            };
            let block: Vec<_> = lines
                .by_ref()
                .map(|(line, _)| line)
                .take_while(|line| *line != "```")
                .collect();
            let fault = match language {
                "rust" if tested.iter().any(|file| file.contains(&block)) => continue,
                "rust" => "no test or tested example has these lines",
                "" => "name the block's language",
                _ if language == "rs" || language.starts_with("rust") => "mark it as plain `rust`",
                _ => continue,
            };
            faults.push(format!("{}:{number}: {fault}", page.path));
        }
    }
    faults
}

#[test]
fn every_rust_block_of_every_page_is_an_excerpt_of_tested_code() {
    let files = repository();
    for page in ["README.md", "docs/tutorial.md", "connector-base/README.md"] {
        assert!(files.iter().any(|file| file.path == page), "{page}");
    }
    let faults = faults(&files);
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn a_block_must_be_plain_rust_with_the_lines_of_a_test_in_their_order() {
    let check = |page: &str| {
        let test = File::new("a/tests/it.rs", "{\n    one();\n    two();\n    end();\n}");
        faults(&[test, File::new("docs/page.md", page)])
    };
    assert!(check("```rust\none();\ntwo();\n```\n```sh\nls\n```").is_empty());
    for page in [
        "```rust\none();\nend();\n```",
        "```rust\n# one();\ntwo();\n```",
        "```rust\n```",
        "```rust,no_run\none();\n```",
        "```\none();\n```",
        "- A list\n  ```rust\n  three();\n  ```",
    ] {
        assert_eq!(check(page).len(), 1, "{page}");
    }
}

#[test]
fn an_example_counts_only_if_a_test_runs_it() {
    let check = |path: &str, text: &str| {
        faults(&[
            File::new("a/README.md", "```rust\nfn main() {}\n```"),
            File::new("a/examples/one.rs", "pub(crate) fn main() {}"),
            File::new(path, text),
        ])
    };
    assert!(check("a/Cargo.toml", "name = \"one\"\ntest = true").is_empty());
    assert!(check("a/tests/it.rs", "#[path = \"../examples/one.rs\"]").is_empty());
    assert_eq!(
        check("a/Cargo.toml", "name = \"one\""),
        ["a/README.md:1: no test or tested example has these lines"]
    );
}
