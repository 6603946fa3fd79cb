//! For a connector's author: settings given as text, spelled as in every other connector.
//!
//! A builder has one [`Table`], with a [`Key`] for each setter that can be given as text. Its
//! `option` method, its `Deserialize` and the list of keys in an error all come from that table.
//!
//! ```
//! use std::time::Duration;
//! use connector_base::config::{self, Key, Table};
//!
//! #[derive(Clone, Default)]
//! struct SpoolSink {
//!     linger: Duration,
//! }
//!
//! impl SpoolSink {
//!     const KEYS: Table<Self> = Table::new(
//!         "Spool",
//!         &[Key::new("linger", |sink, text| Ok(sink.linger(config::duration(text)?)))],
//!     );
//!
//!     fn linger(mut self, linger: Duration) -> Self {
//!         self.linger = linger;
//!         self
//!     }
//! }
//!
//! let mut sink = SpoolSink::default();
//! SpoolSink::KEYS.set(&mut sink, "linger", "5s")?;
//! assert_eq!(sink.linger, Duration::from_secs(5));
//!
//! let error = SpoolSink::KEYS.set(&mut sink, "linger", "5").unwrap_err();
//! assert!(error.to_string().starts_with(r#"Spool option "linger": "5" is not a duration"#));
//! # Ok::<(), connector_base::Error>(())
//! ```

mod options;
mod secrets;
mod setting;
mod table;
mod values;

pub use crate::time::TimeFormat;
pub use options::Options;
pub(crate) use secrets::quoted_key;
pub use secrets::{check_no_secret, is_secret_key, quoted, secret_in};
pub use setting::Setting;
pub use table::{Key, Table};
pub use values::{duration, flag, numbers, one_of, parse, size, split_positions};
