//! Timestamps and durations, with Kyverno's `time` library. Fields are read in UTC unless a zone is named.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

use super::{Answer, Context, OrFail};
use crate::expr::cel::error::Result;
use crate::expr::cel::value::Value::{self, Duration, Int, Str, Timestamp};
use crate::expr::duration::{self, SECOND};
use crate::expr::time::Time;

const OUT_OF_RANGE: &str = "the time is out of range";
const YEAR_ONE: i128 = -62_135_596_800 * SECOND as i128;

pub fn call<'a>(context: &Context, name: &str, arguments: &[Value<'a>]) -> Answer<'a> {
    Ok(Some(match (name, arguments) {
        ("duration", [Str(text)]) => {
            Duration(duration::parse(text).or_fail("the string is no duration, such as 1h30m")?)
        }
        ("timestamp", [Str(text)]) => {
            in_range(Some(Time::rfc3339(text).or_fail("the string is no RFC 3339 time")?))?
        }
        ("timestamp", [Int(seconds)]) => {
            in_range(Time::from_unix_nanos(i128::from(*seconds) * i128::from(SECOND)))?
        }
        ("_+_", [Timestamp(time), Duration(nanos)] | [Duration(nanos), Timestamp(time)]) => {
            in_range(time.shifted((*nanos).into()))?
        }
        ("_-_", [Timestamp(time), Duration(nanos)]) => in_range(time.shifted(-i128::from(*nanos)))?,
        ("_-_", [Timestamp(a), Timestamp(b)]) => {
            Duration((a.unix_nanos() - b.unix_nanos()).try_into().ok().or_fail("overflow")?)
        }
        (".getHours", [Duration(nanos)]) => Int(nanos / (3600 * SECOND)),
        (".getMinutes", [Duration(nanos)]) => Int(nanos / (60 * SECOND)),
        (".getSeconds", [Duration(nanos)]) => Int(nanos / SECOND),
        (".getMilliseconds", [Duration(nanos)]) => Int(nanos / 1_000_000),
        ("time.now", []) => Timestamp(context.world.now().into()),
        ("time.truncate", [Timestamp(time), Duration(nanos)]) => Timestamp(time.truncate(*nanos)),
        ("time.toCron", [Timestamp(time)]) => context.budget.string(time.cron())?,
        (_, [Timestamp(time)]) => return field(name, *time, "+00:00"),
        (_, [Timestamp(time), Str(zone)]) => {
            context.budget.step(20)?;
            return field(name, *time, zone);
        }
        _ => return Ok(None),
    }))
}

fn in_range(time: Option<Time>) -> Result<Value<'static>> {
    time.filter(|time| time.unix_nanos() >= YEAR_ONE).map(Timestamp).or_fail(OUT_OF_RANGE)
}

fn field(getter: &str, time: Time, zone: &str) -> Answer<'static> {
    let read: fn(DateTime) -> i16 = match getter {
        ".getFullYear" => DateTime::year,
        ".getMonth" => |time| (time.month() - 1).into(),
        ".getDayOfYear" => |time| time.day_of_year() - 1,
        ".getDayOfMonth" => |time| (time.day() - 1).into(),
        ".getDate" => |time| time.day().into(),
        ".getDayOfWeek" => |time| time.weekday().to_sunday_zero_offset().into(),
        ".getHours" => |time| time.hour().into(),
        ".getMinutes" => |time| time.minute().into(),
        ".getSeconds" => |time| time.second().into(),
        ".getMilliseconds" => DateTime::millisecond,
        _ => return Ok(None),
    };
    let instant = jiff::Timestamp::from_nanosecond(time.unix_nanos()).ok().or_fail(OUT_OF_RANGE)?;
    Ok(Some(Int(read(time_zone(zone).or_fail("no such time zone")?.to_datetime(instant)).into())))
}

/// `Europe/Paris`, or an offset such as `-05:30`.
fn time_zone(name: &str) -> Option<TimeZone> {
    let Some((hours, minutes)) = name.split_once(':') else { return TimeZone::get(name).ok() };
    let minutes = i32::from(hours.parse::<i8>().ok()?).abs() * 60 + i32::from(minutes.parse::<u8>().ok()?);
    Offset::from_seconds(if name.starts_with('-') { -60 * minutes } else { 60 * minutes })
        .ok()
        .map(TimeZone::fixed)
}

/// With as many digits of a second as it takes.
pub fn rfc3339(time: Time) -> String {
    const END_OF_SECONDS: usize = "2006-01-02T15:04:05".len();
    let (mut text, nanos) = (time.to_string(), time.unix_nanos().rem_euclid(SECOND.into()));
    if nanos != 0 && text.is_char_boundary(END_OF_SECONDS) {
        text.insert_str(END_OF_SECONDS, format!(".{nanos:09}").trim_end_matches('0'));
    }
    text
}
