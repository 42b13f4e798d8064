//! Kubernetes quantities, such as `250m` and `1.5Gi`: an exact decimal, and the notation it came in.

use std::cmp::Ordering;
use std::fmt;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};

const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// No quantity is finer than a billionth.
const NANO: i64 = 9;

/// Bounds the digits and the exponent, so that no arithmetic takes long.
const MAX_DIGITS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Notation {
    Decimal,
    Binary,
    Exponent,
}

#[derive(Clone, Debug)]
pub struct Quantity {
    amount: BigDecimal,
    notation: Notation,
    /// Whether Go holds it as a scaled int64. Only such a quantity can be an integer there.
    compact: bool,
}

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if number.len() > MAX_DIGITS || (whole.is_empty() && fraction.is_empty()) {
            return None;
        }
        let (mut notation, exponent) = read_suffix(suffix)?;
        let digits: BigInt = format!("{whole}{fraction}").parse().ok()?;
        let (places, width) = (fraction.len() as i64, whole.trim_start_matches('0').len().max(1) as i64);
        let (mut amount, compact) = match notation {
            Notation::Binary => {
                (BigDecimal::new(digits << exponent, places), places == 0 && width + exponent * 3 / 10 <= 14)
            }
            _ => (
                BigDecimal::new(digits, places - exponent),
                width + places <= 18 && places - exponent <= NANO,
            ),
        };
        if !compact {
            amount = amount.with_scale_round(NANO, RoundingMode::Up);
            if notation == Notation::Binary {
                amount = amount.min(i64::MAX.into());
                if amount < 1 {
                    notation = Notation::Decimal;
                }
            }
        }
        Some(Self { amount: if text.starts_with('-') { -amount } else { amount }, notation, compact })
    }

    #[must_use]
    pub fn add(&self, other: &Self) -> Self {
        let amount = &self.amount + &other.amount;
        let compact = self.compact && other.compact && amount.as_bigint_and_scale().0.to_i64().is_some();
        Self { amount, compact, notation: if self.amount.is_zero() { other.notation } else { self.notation } }
    }

    #[must_use]
    pub fn sub(&self, other: &Self) -> Self {
        self.add(&Self { amount: -&other.amount, ..*other })
    }

    /// The product, rounded up to a billionth.
    #[must_use]
    pub fn times(&self, factor: &Self) -> Self {
        let amount = (&self.amount * &factor.amount).with_scale_round(NANO, RoundingMode::Up);
        Self { amount, notation: self.notation, compact: false }
    }

    /// The quotient, cut to the finer precision of the two: `1` over `3` is `0`. None for zero.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        let scale = self.amount.fractional_digit_count().max(divisor.amount.fractional_digit_count());
        let (divisor, divisor_scale) = divisor.amount.as_bigint_and_scale();
        let (dividend, _) = self.amount.with_scale(scale + divisor_scale).into_bigint_and_scale();
        let amount = BigDecimal::new(dividend.checked_div(&divisor)?, scale);
        Some(Self { amount, notation: self.notation, compact: false })
    }

    /// None unless both are whole and the divisor is not zero.
    pub fn remainder(&self, divisor: &Self) -> Option<Self> {
        Some(Self { notation: self.notation, ..self.whole()?.checked_rem(divisor.whole()?)?.into() })
    }

    pub fn sign(&self) -> i64 {
        i64::from(self.amount.is_positive()) - i64::from(self.amount.is_negative())
    }

    /// Go's `AsInt64`, which goes by the spelling: `1000m` and `1.5Gi` are no integers.
    pub fn as_i64(&self) -> Option<i64> {
        self.whole().filter(|_| self.compact && self.amount.fractional_digit_count() <= 0)
    }

    fn whole(&self) -> Option<i64> {
        self.amount.to_i64().filter(|_| self.amount.is_integer())
    }

    /// Go's `AsApproximateFloat64`, with the same rounding.
    pub fn approximate(&self) -> f64 {
        let (digits, scale) = self.amount.as_bigint_and_scale();
        digits.to_f64().unwrap_or(f64::NAN) * 10_f64.powi(-scale as i32)
    }
}

/// The notation, and the power of its base.
fn read_suffix(suffix: &str) -> Option<(Notation, i64)> {
    let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|at| at as i64);
    if let Some(at) = position(&DECIMAL_SUFFIXES) {
        Some((Notation::Decimal, at * 3 - NANO))
    } else if let Some(at) = position(&BINARY_SUFFIXES) {
        Some((Notation::Binary, at * 10))
    } else {
        let exponent: i16 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
        (usize::from(exponent.unsigned_abs()) <= MAX_DIGITS).then_some((Notation::Exponent, exponent.into()))
    }
}

impl From<i64> for Quantity {
    fn from(value: i64) -> Self {
        Self { amount: value.into(), notation: Notation::Decimal, compact: true }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.amount == other.amount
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
        self.amount.cmp(&other.amount)
    }
}

/// The canonical form: no fraction, and the largest suffix that loses nothing.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.amount.is_zero() {
            return f.write_str("0");
        }
        if self.notation == Notation::Binary && self.amount.is_integer() && self.amount.abs() >= 1024 {
            let (whole, _) = self.amount.with_scale(0).into_bigint_and_scale();
            let power = (whole.trailing_zeros().unwrap_or(0) as usize / 10).min(BINARY_SUFFIXES.len() - 1);
            return write!(f, "{}{}", whole >> (power * 10), BINARY_SUFFIXES[power]);
        }
        let exponent = (-self.amount.normalized().fractional_digit_count()).div_euclid(3) * 3;
        let (digits, _) = self.amount.with_scale(-exponent).into_bigint_and_scale();
        match usize::try_from((exponent + NANO) / 3).ok().and_then(|at| DECIMAL_SUFFIXES.get(at)) {
            Some(suffix) if self.notation != Notation::Exponent || exponent == 0 => {
                write!(f, "{digits}{suffix}")
            }
            _ => write!(f, "{digits}e{exponent}"),
        }
    }
}
