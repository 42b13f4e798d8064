//! Go's regular expressions, translated for the `regex` crate.
//!
//! The two differ in small ways: in Go `\d`, `\s`, `\w` and `\b` are ASCII, `\Q..\E` quotes, a brace that
//! starts no repetition is a literal, and classes have no nesting or set operators.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use regex::{Regex, RegexBuilder};

use super::Error;
use crate::cache::Cache;

const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_PROGRAM_BYTES: usize = 4 << 20;
const MAX_REPEAT: u32 = 1000;

/// What it takes to read a regular expression, and then to compile it.
pub(super) const STEPS_PER_PATTERN_BYTE: usize = 20;
const PROGRAM_BYTES_PER_STEP: usize = 8;

/// The patterns that one budget has paid for. Each costs once, whatever the cache holds, so that a rule
/// fares the same on every try.
#[derive(Debug, Default)]
pub struct Patterns(RefCell<BTreeMap<String, Arc<Regex>>>);

impl Patterns {
    /// The compiled form of `pattern`. `pay` is told the steps that it costs, and may refuse them.
    pub fn get<E: From<Error>>(
        &self,
        pattern: &str,
        pay: impl FnOnce(usize) -> Result<(), E>,
    ) -> Result<Arc<Regex>, E> {
        if let Some(regex) = self.0.borrow().get(pattern) {
            return Ok(Arc::clone(regex));
        }
        let compiled = compile(pattern);
        pay(match &compiled {
            Ok(program) => program.bytes / PROGRAM_BYTES_PER_STEP,
            Err(_) => STEPS_PER_PATTERN_BYTE * (pattern.len().min(MAX_PATTERN_BYTES) + 10),
        })?;
        let regex = Arc::clone(&compiled?.regex);
        self.0.borrow_mut().insert(pattern.to_owned(), Arc::clone(&regex));
        Ok(regex)
    }
}

struct Program {
    regex: Arc<Regex>,
    bytes: usize,
}

fn compile(pattern: &str) -> Result<Arc<Program>, Error> {
    static CACHE: LazyLock<Cache<Program>> = LazyLock::new(|| Cache::new(32 << 20));
    CACHE.get_or_try(pattern, || {
        let translated = translate(pattern)?;
        // The crate does not tell a program's size, so the smallest limit that admits it stands in.
        for limit in [32 << 10, 256 << 10, MAX_PROGRAM_BYTES] {
            match RegexBuilder::new(&translated).size_limit(limit).dfa_size_limit(2 * limit).build() {
                Ok(regex) => return Ok((Program { regex: regex.into(), bytes: limit }, 4 * limit)),
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(_) => return Err(invalid()),
            }
        }
        let mebibytes = MAX_PROGRAM_BYTES >> 20;
        Err(Error::limit(format!("a regular expression passed the limit of {mebibytes} MiB once compiled")))
    })
}

/// The crate's own message would quote the pattern, which may be data.
pub(super) fn invalid() -> Error {
    Error::failed("the pattern is no valid RE2 regular expression")
}

/// The same expression in the syntax of the `regex` crate.
pub(super) fn translate(pattern: &str) -> Result<String, Error> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(Error::limit(format!(
            "a regular expression passed the limit of {MAX_PATTERN_BYTES} bytes"
        )));
    }
    Translator { rest: pattern, out: String::new() }.run().ok_or_else(invalid)
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
}

enum Atom {
    Literal(char),
    /// Valid both inside and outside brackets.
    Class(String),
}

impl<'a> Translator<'a> {
    fn run(mut self) -> Option<String> {
        let mut repeated = false;
        while !self.rest.is_empty() {
            let repeats = self.repetition()?;
            if repeats && repeated {
                return None;
            }
            repeated = repeats;
            if !repeats {
                self.item()?;
            }
        }
        Some(self.out)
    }

    /// Copies a repetition operator, if one is next.
    fn repetition(&mut self) -> Option<bool> {
        let length = if self.rest.starts_with(['*', '+', '?']) {
            1
        } else if let Some((counts, _)) = self.rest.strip_prefix('{').and_then(|rest| rest.split_once('}'))
            && let (least, most) = counts.split_once(',').unwrap_or((counts, ""))
            && !least.is_empty()
            && least.bytes().chain(most.bytes()).all(|byte| byte.is_ascii_digit())
        {
            let allowed = |count: &str| count.is_empty() || count.parse().is_ok_and(|n: u32| n <= MAX_REPEAT);
            (allowed(least) && allowed(most)).then_some(counts.len() + 2)?
        } else {
            return Some(false);
        };
        self.copy(length + usize::from(self.rest[length..].starts_with('?')));
        Some(true)
    }

    fn item(&mut self) -> Option<()> {
        if self.eat(r"\Q") {
            let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            self.out += &regex::escape(quoted);
            self.rest = rest;
        } else if self.eat(r"\b") {
            self.out += r"(?-u:\b)";
        } else if self.eat(r"\B") {
            self.out += r"(?-u:\B)";
        } else if self.rest.starts_with(r"\A") || self.rest.starts_with(r"\z") {
            self.copy(2);
        } else if self.rest.starts_with("(?P<") || self.rest.starts_with("(?<") {
            self.copy(self.rest.find('>')? + 1);
        } else if let Some(flags) = self.rest.strip_prefix("(?") {
            let end = flags.find(|c| !"imsU-".contains(c))?;
            flags[end..].starts_with([':', ')']).then(|| self.copy(end + 3))?;
        } else if self.rest.starts_with(['(', ')', '|', '.', '^', '$']) {
            self.copy(1);
        } else if self.eat("[") {
            self.class()?;
        } else {
            let atom = self.atom()?;
            self.push(atom);
        }
        Some(())
    }

    fn class(&mut self) -> Option<()> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out += opening;
        loop {
            if self.rest.starts_with("[:")
                && let Some(end) = self.rest[2..].find(":]")
            {
                regex_syntax::ast::ClassAsciiKind::from_name(self.rest[2..end + 2].trim_start_matches('^'))?;
                self.copy(end + 4);
            } else {
                let low = self.atom()?;
                let is_range =
                    matches!(low, Atom::Literal(_)) && !self.rest.starts_with("-]") && self.eat("-");
                self.push(low);
                if is_range {
                    let high @ Atom::Literal(_) = self.atom()? else { return None };
                    self.out.push('-');
                    self.push(high);
                }
            }
            if self.eat("]") {
                self.out.push(']');
                return Some(());
            }
        }
    }

    fn atom(&mut self) -> Option<Atom> {
        let first = self.next()?;
        if first != '\\' {
            return Some(Atom::Literal(first));
        }
        let escaped = self.next()?;
        let negation = if escaped.is_ascii_uppercase() { "^" } else { "" };
        Some(match escaped {
            'd' | 'D' => Atom::Class(format!("[{negation}0-9]")),
            's' | 'S' => Atom::Class(format!(r"[{negation}\t\n\f\r ]")),
            'w' | 'W' => Atom::Class(format!("[{negation}0-9A-Za-z_]")),
            'p' | 'P' => match self.argument(1)? {
                name if name.starts_with('^') => Atom::Class(format!(r"[^\{escaped}{{{}}}]", &name[1..])),
                name => Atom::Class(format!(r"\{escaped}{{{name}}}")),
            },
            'x' => Atom::Literal(char::from_u32(u32::from_str_radix(self.argument(2)?, 16).ok()?)?),
            '0'..='7' => {
                let more = self.rest.bytes().take(2).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
                // A lone digit would be a backreference.
                (escaped == '0' || more > 0).then_some(())?;
                let digits = format!("{escaped}{}", self.take(more)?);
                Atom::Literal(char::from_u32(u32::from_str_radix(&digits, 8).ok()?)?)
            }
            'a' => Atom::Literal('\x07'),
            'f' => Atom::Literal('\x0c'),
            'n' => Atom::Literal('\n'),
            'r' => Atom::Literal('\r'),
            't' => Atom::Literal('\t'),
            'v' => Atom::Literal('\x0b'),
            other if other.is_ascii() && !other.is_ascii_alphanumeric() => Atom::Literal(other),
            _ => return None,
        })
    }

    /// What follows `\x` or `\p`: text in braces, or else `length` bytes.
    fn argument(&mut self, length: usize) -> Option<&'a str> {
        if !self.eat("{") {
            return self.take(length);
        }
        let (argument, rest) = self.rest.split_once('}')?;
        self.rest = rest;
        Some(argument)
    }

    fn push(&mut self, atom: Atom) {
        match atom {
            Atom::Literal(literal) if literal.is_alphanumeric() => self.out.push(literal),
            Atom::Literal(literal) => _ = write!(self.out, r"\x{{{:x}}}", u32::from(literal)),
            Atom::Class(class) => self.out += &class,
        }
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.take(next.len_utf8()).map(|_| next)
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(taken)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.starts_with(prefix) && self.take(prefix.len()).is_some()
    }

    fn copy(&mut self, length: usize) {
        let taken = self.take(length).unwrap_or_default();
        self.out += taken;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_budget_pays_once_for_a_pattern_whether_or_not_it_is_cached() {
        let cost = |patterns: &Patterns| {
            let mut paid = 0;
            let pay = |steps| {
                paid = steps;
                Ok::<_, Error>(())
            };
            patterns.get("a+", pay).unwrap();
            paid
        };
        let (first, second) = (Patterns::default(), Patterns::default());
        assert_eq!([cost(&first), cost(&first), cost(&second)], [4096, 0, 4096]);
    }
}
