//! Metric labels.

use metrics::Label;

use crate::SplitId;

pub(crate) fn split_labels(kind: &'static str, split: &SplitId) -> Vec<Label> {
    vec![
        Label::new("connector", kind),
        Label::new("source", split.source().to_owned()),
        Label::new("split", split.name().to_owned()),
    ]
}
