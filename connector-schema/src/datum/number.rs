//! Whether a type can hold a number with none of its digits changed.

use std::{fmt::LowerExp, str::FromStr};

use super::Datum;

/// No float has more significant digits than this, and no decimal is allowed more.
const MOST_DIGITS: usize = 1000;

/// A decimal number, exactly: its digits times ten to the power of its exponent.
#[derive(Debug, PartialEq)]
pub(crate) struct Digits {
    pub(crate) is_negative: bool,
    /// It neither starts nor ends with a zero, so it is empty for zero.
    significant: String,
    exponent: i64,
}

impl Digits {
    /// Reads a number as JSON writes one.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = format!("{whole}{fraction}");
        if whole.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        let trimmed = all.trim_end_matches('0');
        let significant = trimmed.trim_start_matches('0').to_owned();
        let shift = (all.len() - trimmed.len()) as i64 - fraction.len() as i64;
        let is_zero = significant.is_empty();
        Some(Self {
            is_negative: text.starts_with('-') && !is_zero,
            significant,
            exponent: if is_zero { 0 } else { exponent + shift },
        })
    }

    /// The digits of its magnitude times ten to the power of `scale`, if that is a whole number.
    /// Zero has none.
    pub(crate) fn scaled(&self, scale: usize) -> Option<String> {
        if self.significant.is_empty() {
            return Some(String::new());
        }
        let zeros = usize::try_from(self.exponent + scale as i64).ok()?;
        if self.significant.len() + zeros > MOST_DIGITS {
            return None;
        }
        Some(self.significant.clone() + &"0".repeat(zeros))
    }
}

impl Datum<'_> {
    /// The number, if it is a whole one, however it was written.
    pub(crate) fn to_integer(&self) -> Option<i128> {
        let of_float = |number: f64| {
            let is_whole = number.fract() == 0.0 && number.abs() < 1e38;
            is_whole.then_some(number as i128)
        };
        match self {
            Self::Integer(number) => Some(*number),
            Self::Millis(millis) => Some(i128::from(*millis)),
            Self::Float(number) => of_float(f64::from(*number)),
            Self::Double(number) => of_float(*number),
            Self::Written(text) => {
                let digits = Digits::parse(text)?;
                let sign = if digits.is_negative { "-" } else { "" };
                format!("{sign}0{}", digits.scaled(0)?).parse().ok()
            }
            _ => None,
        }
    }

    /// The nearest `f64`, if that has all the digits that the number was given with.
    pub(crate) fn to_double(&self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(f64::from(*number)),
            Self::Double(number) => Some(*number),
            Self::Integer(number) if number.unsigned_abs() <= 1 << 53 => Some(*number as f64),
            _ => nearest(&self.number_text()?),
        }
    }

    /// The nearest `f32`, if that has all the digits that the number was given with.
    pub(crate) fn to_float(&self) -> Option<f32> {
        match self {
            Self::Float(number) => Some(*number),
            Self::Double(number) if number.is_nan() => Some(f32::NAN),
            Self::Double(number) if f64::from(*number as f32) == *number => Some(*number as f32),
            _ => {
                let text = self.number_text()?;
                // A program that holds a float in a double prints the double's digits.
                let widened = || {
                    let double: f64 = nearest(&text)?;
                    (f64::from(double as f32) == double).then_some(double as f32)
                };
                nearest(&text).or_else(widened)
            }
        }
    }

    /// The number as JSON could write it.
    pub(crate) fn number_text(&self) -> Option<String> {
        match self {
            Self::Integer(number) => Some(number.to_string()),
            Self::Millis(millis) => Some(millis.to_string()),
            Self::Float(number) => Some(format!("{number:e}")),
            Self::Double(number) => Some(format!("{number:e}")),
            Self::Written(text) => Some(text.to_string()),
            _ => None,
        }
    }
}

/// The float nearest to `text`, if printing it with as many digits gives the same number again.
/// So 0.1 is a float, though no float is exactly that, and 16777217 is no `f32`.
fn nearest<F: FromStr + LowerExp>(text: &str) -> Option<F> {
    let given = Digits::parse(text)?;
    if given.significant.len() > MOST_DIGITS {
        return None;
    }
    let float: F = text.parse().ok()?;
    let precision = given.significant.len().saturating_sub(1);
    let is_same = |printed: String| Digits::parse(&printed).is_some_and(|digits| digits == given);
    let is_kept = is_same(format!("{float:e}")) || is_same(format!("{float:.precision$e}"));
    is_kept.then_some(float)
}
