//! What a row says beside its position. It is a stored format.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::time::Level;

const VERSION: u32 = 1;
/// No mark lasts longer, whatever its note says.
const LONGEST_REST: Duration = Duration::from_secs(24 * 60 * 60);

/// It is written together with the position, so the two always agree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Note {
    /// Its key also tells our notes from what other consumers keep in the same place.
    #[serde(rename = "connector")]
    version: u32,
    /// The member that wrote it.
    pub(super) member: Arc<str>,
    /// The split's watermark at the row's position. It counts the next record's time.
    pub(super) watermark: Level,
    #[serde(rename = "closed", default, skip_serializing_if = "is_false")]
    pub(super) is_closed: bool,
    /// The group was new, and some of its splits had no row yet. So nobody had read a record.
    #[serde(rename = "founding", default, skip_serializing_if = "is_false")]
    pub(super) is_founding: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) rest: Option<Rest>,
}

/// A mark by which an open split holds nothing back, for as long as its owner renews it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Rest {
    pub(super) cause: Cause,
    /// It changes at each renewal. Others time that on their own clocks, so none need agree.
    pub(super) beat: u64,
    /// How long one renewal lasts.
    pub(super) millis: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Cause {
    Idle,
    /// A bounded read has reached its stop.
    Ended,
}

impl Rest {
    pub(super) fn lasts(self) -> Duration {
        Duration::from_millis(self.millis).min(LONGEST_REST)
    }
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl Note {
    pub(super) fn new(member: Arc<str>, watermark: Level) -> Self {
        Self {
            version: VERSION,
            member,
            watermark,
            is_closed: false,
            is_founding: false,
            rest: None,
        }
    }

    /// `None` for text that isn't a note of a version that this release knows. A row is safe to
    /// read on from without its note.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let note: Self = serde_json::from_str(text).ok()?;
        (note.version == VERSION).then_some(note)
    }

    pub(crate) fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a note holds only text, numbers and flags")
    }

    /// Unsets a watermark past `horizon`, which no record would reach, so that the split's owner
    /// works it out again.
    pub(crate) fn discard_watermark_past(&mut self, horizon: Level) {
        if self.watermark > horizon {
            self.watermark = Level::UNSET;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Timestamp;

    #[test]
    fn version_1_of_the_stored_form_is_kept() {
        let at = |millis| Note::new("pod-0".into(), Some(Timestamp::from_millis(millis)).into());
        let rest = |cause| Rest {
            cause,
            beat: 7,
            millis: 20_000,
        };
        let notes = [
            Note {
                is_founding: true,
                ..Note::new("pod-0".into(), Level::UNSET)
            },
            at(1),
            Note {
                rest: Some(rest(Cause::Idle)),
                ..at(2)
            },
            Note {
                rest: Some(rest(Cause::Ended)),
                ..at(3)
            },
            Note {
                is_closed: true,
                ..at(4)
            },
        ];
        let stored: Vec<_> = include_str!("notes-v1.jsonl").lines().collect();
        assert_eq!(stored.len(), notes.len());
        for (text, note) in stored.into_iter().zip(notes) {
            assert_eq!(note.to_text(), text);
            assert_eq!(Note::parse(text), Some(note));
        }
    }

    #[test]
    fn what_another_consumer_or_a_later_release_wrote_is_no_note() {
        let later = r#"{"connector":2,"member":"a","watermark":1}"#;
        let foreign = r#"{"member":"a","watermark":1}"#;
        for text in ["", "AgAAAYzH", "{}", "null", later, foreign] {
            assert_eq!(Note::parse(text), None, "{text}");
        }
    }
}
