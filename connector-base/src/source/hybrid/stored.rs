//! Looks into a hybrid's stored split without knowing the types of its sources.

use serde_json::Value;

use crate::host::SplitState;

/// The kind of the source that reads `split`, and its own position. For a hybrid, those are one of
/// its two sources'. It gives `None` for the marker of a switch.
pub(crate) fn innermost<'a>(kind: &'a str, split: &'a SplitState) -> Option<(&'a str, &'a Value)> {
    let mut kind = kind;
    let mut details = &split.details;
    let mut position = &split.position;
    while kind == super::source::KIND {
        let side = only_field(details)?;
        kind = side.get("kind")?.as_str()?;
        details = side.get("details")?;
        position = only_field(position)?;
    }
    Some((kind, position))
}

/// What an enum's variant holds.
fn only_field(variant: &Value) -> Option<&Value> {
    variant.as_object()?.values().next()
}
