//! From the bytes of a file or a pipe to its lines.
//!
//! `input` reads a file, or a `pipe`, through `decode`, and `lines` cuts the text that comes out.

mod decode;
mod input;
mod lines;
mod pipe;

#[cfg(feature = "s3")]
pub(super) use decode::{Content, Supply, Text, decode};
pub(super) use input::{FileText, Input};
pub(super) use lines::{Lines, Next};
