//! `semver_compare`, with the ranges of `blang/semver`: `>=1.2.0 <2.0.0 || 3.x`.

use semver::Version;

use super::{Answer, Call, Function, function};

pub const FUNCTIONS: &[Function] = &[function("semver_compare", 2, compare)];

fn compare(call: &Call<'_>) -> Answer {
    let version = Version::parse(call.text(0)?).unwrap_or(Version::new(0, 0, 0));
    call.env.scan(call.text(0)?.len().saturating_mul(call.text(1)?.len()))?;
    call.parsed(1, "a range of versions", |range| satisfies(&version, range).map(Into::into))
}

/// None if any part of the range is malformed.
fn satisfies(version: &Version, range: &str) -> Option<bool> {
    let mut any = false;
    for alternative in range.split(" || ") {
        let mut rest = Some(alternative.trim_matches(' ')).filter(|rest| !rest.is_empty())?;
        let mut all = true;
        while !rest.is_empty() {
            let (operator, tail) = rest.split_at(rest.find(|c: char| c.is_ascii_digit())?);
            let (bound, tail) = tail.split_once(' ').unwrap_or((tail, ""));
            all &= holds(version, operator.trim_matches(' '), bound)?;
            rest = tail;
        }
        any |= all;
    }
    Some(any)
}

fn holds(version: &Version, operator: &str, bound: &str) -> Option<bool> {
    let (below, above) = match bound.strip_suffix(".x") {
        None => {
            let order = version.cmp_precedence(&Version::parse(bound).ok()?);
            (order.is_lt(), order.is_gt())
        }
        Some(prefix) => {
            let (first, past) = wildcard(prefix)?;
            (version.cmp_precedence(&first).is_lt(), version.cmp_precedence(&past).is_ge())
        }
    };
    Some(match operator {
        "" | "=" | "==" => !below && !above,
        // The library asks for both at once, so no version is outside a wildcard.
        "!" | "!=" if bound.ends_with(".x") => false,
        "!" | "!=" => below || above,
        "<" => below,
        "<=" => !above,
        ">" => above,
        ">=" => !below,
        _ => return None,
    })
}

/// The first version of `prefix.x`, and the first past it. The library reads `1.x.x` as `1.0.x`.
fn wildcard(prefix: &str) -> Option<(Version, Version)> {
    let Some((major, minor)) = prefix.split_once('.') else {
        let major: u64 = prefix.parse().ok()?;
        return Some((Version::new(major, 0, 0), Version::new(major.checked_add(1)?, 0, 0)));
    };
    let (major, minor) = (major.parse().ok()?, if minor == "x" { 0 } else { minor.parse::<u64>().ok()? });
    Some((Version::new(major, minor, 0), Version::new(major, minor.checked_add(1)?, 0)))
}
