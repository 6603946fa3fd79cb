//! The connector command: aligned, resumable copies between streams and files.
