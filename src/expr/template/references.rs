//! References such as `$(./../name)`, which copy another string of the same template.

use std::borrow::Cow;
use std::fmt::Write;

use serde_json::Value;

use super::Text;
use crate::expr::Error;

const MAX_COPIED_BYTES: usize = 4 << 20;

/// The keys and indexes that lead to a place in a document.
pub type Location<'d> = Vec<Cow<'d, str>>;

pub struct Resolver<'d> {
    document: &'d Value,
    copied: usize,
}

impl<'d> Resolver<'d> {
    pub fn new(document: &'d Value) -> Self {
        Self { document, copied: 0 }
    }

    /// Compiles the string at `at`: references first, then variables.
    pub fn text(&mut self, text: &str, at: &[Cow<'_, str>]) -> Result<Text, Error> {
        let compiled = self.resolve(text, at).and_then(|text| Text::compile_at(&text, at));
        compiled.map_err(|error| if at.is_empty() { error } else { error.within(at.join(".")) })
    }

    fn resolve<'t>(&mut self, text: &'t str, at: &[Cow<'_, str>]) -> Result<Cow<'t, str>, Error> {
        if !text.contains("$(") {
            return Ok(text.into());
        }
        let (mut out, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("$(") {
            // A reference has no spaces, so `$(date +%s)` is plain text.
            let end = after.find([' ', ')']).unwrap_or(after.len());
            let (path, tail) = after.split_at(end);
            rest = tail;
            match (tail.strip_prefix(')').filter(|_| !path.is_empty()), before.strip_suffix('\\')) {
                (None, _) => out.extend([before, "$(", path]),
                (Some(_), Some(unescaped)) => out.extend([unescaped, "$(", &path.replace(r"\$(", "$(")]),
                (Some(tail), None) => {
                    let (operator, path) = path.split_at(path.find(|c| !"<>=!".contains(c)).unwrap_or(0));
                    out.extend([before, operator, self.target(path, at)?]);
                    rest = tail;
                }
            }
        }
        Ok((out + rest).into())
    }

    fn target(&mut self, path: &str, at: &[Cow<'_, str>]) -> Result<&'d str, Error> {
        let mut steps: Vec<&str> = at.iter().map(AsRef::as_ref).filter(|_| !path.starts_with('/')).collect();
        for step in path.split('/') {
            match step {
                "" | "." => {}
                ".." => _ = steps.pop(),
                _ => steps.push(step),
            }
        }
        let target = steps.into_iter().try_fold(self.document, |value, step| match value {
            Value::Array(items) => items.get(step.parse::<usize>().ok()?),
            _ => value.get(step),
        });
        let target = target.and_then(Value::as_str).ok_or_else(|| {
            Error::syntax(format!(
                r"$({path:.200}) refers to no string; write \$({path:.200}) to keep it as it is"
            ))
        })?;
        self.copied += target.len();
        if self.copied > MAX_COPIED_BYTES {
            return Err(Error::limit(format!(
                "references passed the limit of {} MiB",
                MAX_COPIED_BYTES >> 20
            )));
        }
        Ok(target)
    }
}

/// What `{{ @ }}` stands for: the trigger's field at the same place, less Kyverno's first two steps.
pub fn same_field(at: &[Cow<'_, str>]) -> String {
    at.iter().skip(2).fold("request.object".to_owned(), |mut path, step| {
        _ = match step.parse::<usize>() {
            Ok(index) => write!(path, "[{index}]"),
            Err(_) => write!(path, ".{}", Value::from(step.as_ref())),
        };
        path
    })
}
