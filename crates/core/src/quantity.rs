//! Kubernetes quantities, such as `250m` and `1.5Gi`, held exactly.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Sub};

const NANOS: i128 = 1_000_000_000;
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// Sums saturate, at about 10^29.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    /// Only decides how it is displayed.
    binary: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity, such as 3, 250m or 1.5Gi")]
pub struct NotAQuantity(String);

impl Quantity {
    pub fn parse(text: &str) -> Result<Self, NotAQuantity> {
        read(text).ok_or_else(|| NotAQuantity(crate::text::clip(text, 64)))
    }

    /// Approximate; for ratios.
    pub fn to_f64(self) -> f64 {
        self.nanos as f64 / NANOS as f64
    }

    fn with_nanos(self, other: Self, nanos: i128) -> Self {
        Self { nanos, binary: if self.nanos == 0 { other.binary } else { self.binary } }
    }
}

fn read(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) =
        unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let mut digits = whole.chars().chain(fraction.chars());
    let mantissa = digits.try_fold(0i128, |sum, c| sum.checked_mul(10)?.checked_add(c.to_digit(10)?.into()))?;
    let (twos, tens) = match (DECIMAL.iter().position(|s| *s == suffix), BINARY.iter().position(|s| *s == suffix)) {
        (Some(step), _) => (0, 3 * step as i64),
        (_, Some(step)) => (10 * step, 9),
        _ => (0, i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?) + 9),
    };
    let scaled = mantissa.checked_mul(1 << twos)?;
    let tens = tens - fraction.len() as i64;
    let power = u32::try_from(tens.unsigned_abs()).ok().and_then(|tens| 10i128.checked_pow(tens));
    // Like Kubernetes, round what is finer than a billionth away from zero.
    let nanos = match power {
        _ if scaled == 0 => 0,
        _ if tens >= 0 => scaled.checked_mul(power?)?,
        Some(power) => (scaled - 1) / power + 1,
        None => 1,
    };
    Some(Quantity { nanos: if text.starts_with('-') { -nanos } else { nanos }, binary: twos > 0 })
}

/// Kubernetes' canonical form: the largest suffix that leaves a whole number.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut number, base, suffixes) = match self.nanos {
            0 => return f.write_str("0"),
            nanos if self.binary && nanos % NANOS == 0 => (nanos / NANOS, 1024, &BINARY[..]),
            nanos => (nanos, 1000, &DECIMAL[..]),
        };
        let mut step = 0;
        while number % base == 0 && step + 1 < suffixes.len() {
            number /= base;
            step += 1;
        }
        write!(f, "{number}{}", suffixes[step])
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.with_nanos(other, self.nanos.saturating_add(other.nanos))
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.with_nanos(other, self.nanos.saturating_sub(other.nanos))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        Quantity::parse(text).unwrap()
    }

    #[test]
    fn reads_every_notation_and_prints_the_canonical_one() {
        let cases = [
            ("0", "0"),
            ("0e999", "0"),
            ("+1000", "1k"),
            ("1024", "1024"),
            ("0.25", "250m"),
            (".5", "500m"),
            ("5.", "5"),
            ("1.5Gi", "1536Mi"),
            ("0.5Ki", "512"),
            ("1e3", "1k"),
            ("1E-3", "1m"),
            ("1E", "1E"),
            ("-1.5", "-1500m"),
            ("0.1n", "1n"),
            ("1e-999", "1n"),
            ("9007199254740993", "9007199254740993"),
        ];
        for (text, canonical) in cases {
            assert_eq!(quantity(text).to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_quantity() {
        for text in ["", "Mi", ".", "-", "1.2.3", "1 ", "1K", "1mi", "1e", "--1", "v1.34.0", "1e99", "１"] {
            assert!(Quantity::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn arithmetic_is_exact() {
        assert_eq!(quantity("0.1") + quantity("0.2"), quantity("300m"));
        assert_eq!((quantity("1Gi") + quantity("2Gi") - quantity("512Mi")).to_string(), "2560Mi");
        assert!(quantity("1G") < quantity("1Gi") && quantity("1Ki") == quantity("1024"));
        assert!(quantity("1e29") + quantity("1e29") > quantity("1e29"));
    }
}
