//! Merging files, at a tenth of the size and at the full size, to show how the cost grows.

use std::{
    fs::File,
    io::{BufWriter, Write},
    process::Command,
};

use tempfile::{TempDir, tempdir};

use crate::{
    connector, event,
    table::{Sample, compare},
};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Encoding {
    Plain,
    Gzip,
    Utf16,
}

pub fn run(records: u64) {
    use Encoding::{Gzip, Plain, Utf16};
    for (encoding, small, large) in [
        (Plain, 64, 64),
        (Gzip, 64, 64),
        (Utf16, 64, 64),
        (Plain, 1000, 10_000),
        (Gzip, 1000, 10_000),
    ] {
        let [small, large] = [(small, records / 10), (large, records)].map(|(files, records)| {
            let folder = write(encoding, files, records);
            let name = format!("{files} files, {encoding:?}, {records} lines");
            (name, move || merge(&folder, records))
        });
        compare(&[(&small.0, &small.1), (&large.0, &large.1)]);
    }
}

fn write(encoding: Encoding, files: u64, records: u64) -> TempDir {
    let folder = tempdir().unwrap();
    for number in 0..files {
        let mut text = String::new();
        for id in (number..records).step_by(files as usize) {
            text.extend([&event(id, files).2, "\n"]);
        }
        let mut file =
            BufWriter::new(File::create(folder.path().join(number.to_string())).unwrap());
        if encoding == Encoding::Utf16 {
            let units = std::iter::once(0xfeff).chain(text.encode_utf16());
            file.write_all(&units.flat_map(u16::to_le_bytes).collect::<Vec<_>>())
                .unwrap();
        } else {
            file.write_all(text.as_bytes()).unwrap();
        }
    }
    if encoding == Encoding::Gzip {
        assert!(
            Command::new("gzip")
                .arg("-1r")
                .arg(folder.path())
                .status()
                .unwrap()
                .success()
        );
    }
    folder
}

fn merge(folder: &TempDir, records: u64) -> Sample {
    let mut command = connector("--time-field ts --max-drift 1s --checkpoint-dir state");
    Sample::of(command.arg(folder.path()).arg("-"), records).aligned()
}
