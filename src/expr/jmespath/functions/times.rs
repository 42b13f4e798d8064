//! Functions on times, which are RFC 3339 text. The local zone is UTC.

use serde_json::Value;

use super::{Answer, Call, Function, function};
use crate::expr::time::Time;
use crate::expr::{Error, duration};

pub const FUNCTIONS: &[Function] = &[
    function("time_add", 2, |call| text(time(call, 0)?.shifted(nanos(call, 1)?.into()))),
    function("time_after", 2, |call| Ok((elapsed(call, 0, 1)? < 0).into())),
    function("time_before", 2, |call| Ok((elapsed(call, 0, 1)? > 0).into())),
    function("time_between", 3, |call| Ok((elapsed(call, 1, 0)?.min(elapsed(call, 0, 2)?) > 0).into())),
    function("time_diff", 2, |call| Ok(duration::format(elapsed(call, 0, 1)?).into())),
    function("time_now", 0, now),
    function("time_now_utc", 0, now),
    function("time_parse", 2, parse),
    function("time_since", 3, since),
    function("time_to_cron", 1, |call| Ok(time(call, 0)?.cron().into())),
    function("time_truncate", 2, |call| text(Some(time(call, 0)?.truncate(nanos(call, 1)?)))),
    function("time_utc", 1, |call| text(Time::from_unix_nanos(time(call, 0)?.unix_nanos()))),
];

fn time(call: &Call<'_>, index: usize) -> Result<Time, Error> {
    call.env.step(20)?;
    call.parsed(index, "an RFC 3339 time", Time::rfc3339)
}

/// A time in the layout that the first argument gives.
fn laid_out(call: &Call<'_>, index: usize) -> Result<Time, Error> {
    let layout = call.text(0)?;
    call.env.step(layout.len())?;
    call.parsed(index, "a time in that layout", |text| Time::parse(layout, text))
}

fn nanos(call: &Call<'_>, index: usize) -> Result<i64, Error> {
    call.parsed(index, "a duration", duration::parse)
}

fn elapsed(call: &Call<'_>, from: usize, to: usize) -> Result<i64, Error> {
    let start = time(call, from)?;
    Ok(time(call, to)?.since(start))
}

fn text(time: Option<Time>) -> Answer {
    time.map(|time| Value::from(time.to_string()))
        .ok_or_else(|| Error::failed("the time is past the year 9999"))
}

fn now(call: &Call<'_>) -> Answer {
    text(Some(call.env.world.now().into()))
}

fn parse(call: &Call<'_>) -> Answer {
    if call.text(0)?.parse::<i64>().is_err() {
        return text(Some(laid_out(call, 1)?));
    }
    let seconds: i64 = call.parsed(1, "a number of seconds", |text| text.parse().ok())?;
    text(Time::from_unix_nanos(i128::from(seconds) * i128::from(duration::SECOND)))
}

fn since(call: &Call<'_>) -> Answer {
    let read = if call.text(0)?.is_empty() { time } else { laid_out };
    let start = read(call, 1)?;
    let end = if call.text(2)?.is_empty() { call.env.world.now().into() } else { read(call, 2)? };
    Ok(duration::format(end.since(start)).into())
}
