//! What a member stores in the metadata of an offset.
//!
//! It is `connector/1 OFFSET TOPIC_ID NOTE`, with `-` for a topic that has no id. The note is the
//! base's, and holds the watermark. Other clients keep their own data in the same field, and a tool
//! may move an offset and keep it. So all but our own, for this very offset, counts as absent.

use crate::topic::TopicId;

const TAG: &str = "connector/1";
const NO_ID: &str = "-";

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Metadata<'a> {
    /// The topic that the offset was read from.
    pub(crate) topic_id: Option<TopicId>,
    pub(crate) note: &'a str,
}

impl<'a> Metadata<'a> {
    pub(crate) fn encode(&self, offset: i64) -> String {
        let topic_id = self.topic_id.map_or(NO_ID.to_owned(), String::from);
        format!("{TAG} {offset} {topic_id} {}", self.note)
    }

    /// Reads the `text` that is stored with `offset`.
    pub(crate) fn decode(text: &'a str, offset: i64) -> Option<Self> {
        let mut fields = text.splitn(4, ' ');
        if fields.next()? != TAG || fields.next()?.parse::<i64>().ok()? != offset {
            return None;
        }
        let topic_id = match fields.next()? {
            NO_ID => None,
            id => Some(TopicId::try_from(id.to_owned()).ok()?),
        };
        let note = fields.next()?;
        Some(Self { topic_id, note })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_reads_back() {
        let note = r#"{"version":1,"by":"a b"}"#;
        for (stored, topic_id) in [
            (
                r#"connector/1 42 AQEBAQEBAQEBAQEBAQEBAQ {"version":1,"by":"a b"}"#,
                TopicId::new([1; 16]),
            ),
            (r#"connector/1 42 - {"version":1,"by":"a b"}"#, None),
        ] {
            let metadata = Metadata { topic_id, note };
            assert_eq!(metadata.encode(42), stored);
            assert_eq!(Metadata::decode(stored, 42), Some(metadata));
        }
    }

    #[test]
    fn what_is_not_ours_or_was_written_for_another_offset_is_absent() {
        let of_kafka_streams = "AgAAAYz8p9xA";
        for stored in [
            "",
            of_kafka_streams,
            "connector/2 42 - {}",
            "connector/1 41 - {}",
            "connector/1 42 ? {}",
            "connector/1 42 -",
        ] {
            assert_eq!(Metadata::decode(stored, 42), None, "{stored}");
        }
    }
}
