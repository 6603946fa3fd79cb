//! The values that options take.

use std::time::Duration;

use connector_base::{
    ByteSize, Start, Stop, Timestamp, checkpoint::Checkpoints, config, source::SeekTarget,
};

/// What `--from` names.
#[derive(Clone, Copy, PartialEq)]
pub enum Beginning {
    At(Start),
    /// The offsets that a Kafka consumer group has committed.
    Group,
}

impl Default for Beginning {
    fn default() -> Self {
        Self::At(Start::Earliest)
    }
}

impl Beginning {
    /// Where a split starts if no group has an offset for it.
    pub fn start(self) -> Start {
        match self {
            Self::At(start) => start,
            Self::Group => Start::Earliest,
        }
    }
}

pub fn beginning(text: &str) -> Result<Beginning, String> {
    Ok(match text {
        "earliest" => Beginning::At(Start::Earliest),
        "latest" => Beginning::At(Start::Latest),
        "group" => Beginning::Group,
        _ => Beginning::At(Start::At(time(text, "earliest, latest, group")?)),
    })
}

pub fn start(text: &str) -> Result<Start, String> {
    match text {
        "earliest" => Ok(Start::Earliest),
        "latest" => Ok(Start::Latest),
        _ => time(text, "earliest, latest").map(Start::At),
    }
}

/// Reads `SPLIT=POSITION`. A file's name may hold an equals sign, and a position can't.
pub fn split_target(text: &str) -> Result<(String, SeekTarget), String> {
    let target = text.rsplit_once('=');
    match target.map(|(split, position)| (split, position.parse())) {
        Some((split, Ok(target))) if !split.is_empty() => Ok((split.to_owned(), target)),
        _ => Err("expected SPLIT=POSITION, like orders-3=1200".into()),
    }
}

pub fn stop(text: &str) -> Result<Stop, String> {
    match text {
        "latest" => Ok(Stop::Latest),
        _ => time(text, "latest").map(Stop::At),
    }
}

fn time(text: &str, words: &str) -> Result<Timestamp, String> {
    // The parser's message would quote the start of a long secret, which nothing could then hide.
    config::check_no_secret(text).map_err(|error| error.to_string())?;
    text.parse()
        .map_err(|error| format!("expected {words} or a time; {error}"))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    config::duration(text)
        .map_err(|_| "expected a duration with its unit, like 0s, 500ms, 90m, 1h or 2d".into())
}

/// A duration, or none for `off`.
#[derive(Clone, Copy)]
pub struct Limit(pub Option<Duration>);

pub fn limit(text: &str) -> Result<Limit, String> {
    if text == "off" {
        return Ok(Limit(None));
    }
    let limit = duration(text).map_err(|expected| format!("{expected}, or off"))?;
    Ok(Limit(Some(limit)))
}

pub fn interval(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        Duration::ZERO => Err("it must be more than zero".into()),
        interval => Ok(interval),
    }
}

pub fn silence(text: &str) -> Result<Duration, String> {
    let silence = duration(text)?;
    let shortest = Checkpoints::SHORTEST_STANDBY;
    if silence < shortest {
        return Err(format!(
            "it must be at least {shortest:?}, or one late heartbeat would pass for a crash"
        ));
    }
    Ok(silence)
}

pub fn size(text: &str) -> Result<ByteSize, String> {
    let size = text
        .parse()
        .ok()
        .filter(|size: &ByteSize| size.as_u64() > 0);
    size.ok_or_else(|| "expected a size above zero, like 512KiB or 16MiB".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_above_zero() {
        assert_eq!(size("16MiB"), Ok(ByteSize::mib(16)));
        assert_eq!(size("1000"), Ok(ByteSize::kb(1)));
        for text in ["0", "-1MiB", "big", ""] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
