//! Go's times: an instant with the offset that it was written in, read by a layout such as `2006-01-02`.

use std::fmt;

use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

const RFC3339: &str = "2006-01-02T15:04:05Z07:00";

/// From 1 January of the year 1, which `Time.Truncate` counts from, to the Unix epoch.
const NANOS_BEFORE_EPOCH: i128 = 62_135_596_800 * 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Time {
    /// The clock's reading at `offset`. Unlike a timestamp it reaches the end of 9999, which
    /// certificates use for "never".
    local: DateTime,
    offset: Offset,
}

impl Time {
    pub fn rfc3339(text: &str) -> Option<Self> {
        Self::parse(RFC3339, text)
    }

    /// Reads what `time.Parse` reads. A zone's abbreviation counts as UTC, as it does on a UTC machine.
    pub fn parse(mut layout: &str, text: &str) -> Option<Self> {
        let mut reader = Reader { rest: text, ..Reader::default() };
        while let Some(next) = layout.chars().next() {
            let length = match element(layout) {
                Some(element) => reader.element(element, &layout[element.len()..]).map(|()| element.len())?,
                None => reader.literal(next).map(|()| next.len_utf8())?,
            };
            layout = &layout[length..];
            if next == ' ' {
                layout = layout.trim_start_matches(' ');
            }
        }
        reader.finish()
    }

    pub fn from_unix_nanos(nanos: i128) -> Option<Self> {
        Self::from(Timestamp::UNIX_EPOCH).shifted(nanos)
    }

    pub fn unix_nanos(self) -> i128 {
        self.local.duration_since(Self::from(Timestamp::UNIX_EPOCH).local).as_nanos()
            - i128::from(self.offset.seconds()) * 1_000_000_000
    }

    /// None past the year 9999.
    pub fn shifted(self, nanos: i128) -> Option<Self> {
        let seconds = i64::try_from(nanos / 1_000_000_000).ok()?;
        let shift = SignedDuration::new(seconds, (nanos % 1_000_000_000) as i32);
        Some(Self { local: self.local.checked_add(shift).ok()?, ..self })
    }

    /// Nanoseconds after `earlier`, saturating as Go's durations do.
    pub fn since(self, earlier: Self) -> i64 {
        (self.unix_nanos() - earlier.unix_nanos()).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    #[must_use]
    pub fn truncate(self, nanos: i64) -> Self {
        if nanos <= 0 {
            return self;
        }
        self.shifted(-(self.unix_nanos() + NANOS_BEFORE_EPOCH).rem_euclid(nanos.into())).unwrap_or(self)
    }

    /// The cron schedule that fires at this minute.
    pub fn cron(self) -> String {
        let time = self.local;
        let weekday = time.weekday().to_sunday_zero_offset();
        format!("{} {} {} {} {weekday}", time.minute(), time.hour(), time.day(), time.month())
    }
}

impl From<Timestamp> for Time {
    fn from(instant: Timestamp) -> Self {
        Self { local: Offset::UTC.to_datetime(instant), offset: Offset::UTC }
    }
}

/// RFC 3339, in whole seconds.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", self.local)?;
        let minutes = self.offset.seconds() / 60;
        let sign = if minutes < 0 { '-' } else { '+' };
        match minutes.abs() {
            0 => f.write_str("Z"),
            minutes => write!(f, "{sign}{:02}:{:02}", minutes / 60, minutes % 60),
        }
    }
}

/// Each comes before those that it starts with.
#[rustfmt::skip]
const ELEMENTS: [&str; 33] = [
    "January", "Jan", "Monday", "Mon", "MST", "002", "01", "02", "03", "04", "05", "06", "15", "1", "2006",
    "2", "__2", "_2", "3", "4", "5", "PM", "pm", "-070000", "-07:00:00", "-0700", "-07:00", "-07", "Z070000",
    "Z07:00:00", "Z0700", "Z07:00", "Z07",
];
#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October",
    "November", "December",
];
const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// The part of the reference time that `layout` starts with.
fn element(layout: &str) -> Option<&str> {
    if layout.starts_with("_2006") {
        return None;
    }
    let known = ELEMENTS.into_iter().find(|element| layout.starts_with(element));
    let in_a_word = |element: &str| {
        matches!(element, "Jan" | "Mon") && layout[3..].starts_with(|c: char| c.is_ascii_lowercase())
    };
    known.filter(|element| !in_a_word(element)).or_else(|| fraction_element(layout))
}

fn fraction_element(layout: &str) -> Option<&str> {
    let digits = layout.strip_prefix(['.', ','])?;
    let rest = digits.trim_start_matches(digits.chars().next().filter(|digit| matches!(digit, '0' | '9'))?);
    (!rest.starts_with(|c: char| c.is_ascii_digit())).then(|| &layout[..layout.len() - rest.len()])
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    year: i32,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    hour: i32,
    minute: i32,
    second: i32,
    nanos: i32,
    afternoon: Option<bool>,
    offset: i32,
}

impl Reader<'_> {
    fn literal(&mut self, expected: char) -> Option<()> {
        self.rest = match expected {
            ' ' if self.rest.is_empty() => "",
            ' ' => self.rest.strip_prefix(' ')?.trim_start_matches(' '),
            _ => self.rest.strip_prefix(expected)?,
        };
        Some(())
    }

    fn element(&mut self, element: &str, layout_after: &str) -> Option<()> {
        let least = if element.starts_with('0') { element.len() } else { 1 };
        for _ in element.matches('_') {
            self.rest = self.rest.strip_prefix(' ').unwrap_or(self.rest);
        }
        match element {
            "2006" => self.year = self.number(4, 4)?,
            "06" => self.year = self.number(2, 2).map(|year| year + if year >= 69 { 1900 } else { 2000 })?,
            "January" | "Jan" => self.month = Some(self.name(&MONTHS, element.len() == 3)? + 1),
            "Monday" | "Mon" => _ = self.name(&WEEKDAYS, element.len() == 3)?,
            "01" | "1" => self.month = Some(self.number(least, 2)?),
            "02" | "2" | "_2" => self.day = Some(self.number(least, 2)?),
            "002" | "__2" => self.day_of_year = Some(self.number(least, 3)?),
            "15" => self.hour = self.number(1, 2)?,
            "03" | "3" => self.hour = self.number(least, 2).filter(|hour| *hour <= 12)?,
            "04" | "4" => self.minute = self.number(least, 2)?,
            "05" | "5" => {
                self.second = self.number(least, 2)?;
                if fraction_element(layout_after).is_none() {
                    self.fraction(None);
                }
            }
            "PM" | "pm" => {
                let (half, rest) = self.rest.split_at_checked(2)?;
                let morning = if element == "PM" { "AM" } else { "am" };
                self.afternoon = Some((half == element || half == morning).then_some(half == element)?);
                self.rest = rest;
            }
            "MST" => self.abbreviation()?,
            _ if element.starts_with(['-', 'Z']) => self.offset = self.numeric_offset(element)?,
            _ if element.ends_with('0') => self.fraction(Some(element.len() - 1))?,
            _ => _ = self.fraction(None),
        }
        Some(())
    }

    fn number(&mut self, least: usize, most: usize) -> Option<i32> {
        let (digits, rest) =
            self.rest.split_at(self.rest.bytes().take(most).take_while(u8::is_ascii_digit).count());
        self.rest = rest;
        digits.parse().ok().filter(|_| digits.len() >= least)
    }

    fn name(&mut self, names: &[&str], short: bool) -> Option<i32> {
        names.iter().zip(0..).find_map(|(name, index)| {
            let name = if short { &name[..3] } else { name };
            let (head, rest) = self.rest.split_at_checked(name.len())?;
            head.eq_ignore_ascii_case(name).then(|| self.rest = rest).map(|()| index)
        })
    }

    fn fraction(&mut self, width: Option<usize>) -> Option<()> {
        let digits = self.rest.strip_prefix(['.', ','])?;
        let found = digits.bytes().take_while(u8::is_ascii_digit).count();
        let width = Some(width.unwrap_or(found)).filter(|width| (1..=found).contains(width))?;
        self.nanos = format!("{:0<9.9}", &digits[..width]).parse().ok()?;
        self.rest = &digits[width..];
        Some(())
    }

    fn numeric_offset(&mut self, element: &str) -> Option<i32> {
        if element.starts_with('Z') && self.literal('Z').is_some() {
            return Some(0);
        }
        let sign = self.literal('+').map(|()| 1).or_else(|| self.literal('-').map(|()| -1))?;
        let mut seconds = 0;
        let fields = element.bytes().filter(u8::is_ascii_digit).count() / 2;
        for (unit, most) in [(3600, 24), (60, 60), (1, 60)].into_iter().take(fields) {
            if unit != 3600 && element.contains(':') {
                self.literal(':')?;
            }
            seconds += unit * self.number(2, 2).filter(|value| *value <= most)?;
        }
        Some(sign * seconds)
    }

    fn abbreviation(&mut self) -> Option<()> {
        let capitals = self.rest.bytes().take_while(u8::is_ascii_uppercase).count();
        let name =
            ["UTC", "GMT", "ChST", "MeST", "WITA"].into_iter().find(|name| self.rest.starts_with(name));
        let name = name.unwrap_or(&self.rest[..capitals]);
        self.rest = &self.rest[name.len()..];
        if matches!(name, "" | "GMT") && self.rest.starts_with(['+', '-']) {
            self.rest = &self.rest[1..];
            return self.number(1, 4).filter(|hours| *hours <= 23).map(|_| ());
        }
        (name.len() == 3 || name == "WITA" || (matches!(name.len(), 4 | 5) && name.ends_with('T')))
            .then_some(())
    }

    fn finish(self) -> Option<Time> {
        let mut date =
            Date::new(self.year as i16, self.month.unwrap_or(1) as i8, self.day.unwrap_or(1) as i8).ok()?;
        if let Some(day_of_year) = self.day_of_year {
            date = date.with().day_of_year(day_of_year as i16).build().ok()?;
            let agrees =
                |stated: Option<i32>, found: i8| stated.is_none_or(|stated| stated == i32::from(found));
            (agrees(self.month, date.month()) && agrees(self.day, date.day())).then_some(())?;
        }
        let hour = match self.afternoon {
            Some(true) if self.hour < 12 => self.hour + 12,
            Some(false) if self.hour == 12 => 0,
            _ => self.hour,
        };
        let clock =
            jiff::civil::Time::new(hour as i8, self.minute as i8, self.second as i8, self.nanos).ok()?;
        let offset = Offset::from_seconds(self.offset).ok()?;
        self.rest.is_empty().then_some(Time { local: date.to_datetime(clock), offset })
    }
}
