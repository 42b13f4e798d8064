//! Results go to stdout and findings to stderr. No text from an input reaches a terminal unescaped.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Context;
use serde::Serialize;
use serde_json::json;

use super::input::Source;
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::manifest::{self, Locator};

/// The `-o` flag of a command that prints objects.
#[derive(Clone, Copy, clap::Args)]
pub struct OutputArgs {
    /// The form of the result
    #[arg(short, long = "output", value_name = "FORMAT", default_value = "yaml")]
    pub output: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

impl Format {
    /// One value, ending in a newline.
    pub fn render(self, value: &impl Serialize) -> anyhow::Result<String> {
        Ok(match self {
            // Unfolded, so that an expression can be found with grep and a diff shows one line.
            Self::Yaml => serde_saphyr::to_string_with_options(
                value,
                serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX },
            )?,
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
        })
    }

    pub fn print(self, value: &impl Serialize) -> anyhow::Result<()> {
        print(self.render(value)?)
    }

    /// Kubernetes objects as `kubectl apply -f -` takes them: YAML documents, or one JSON List.
    pub fn print_objects(self, objects: &[impl Serialize]) -> anyhow::Result<()> {
        match self {
            Self::Yaml => {
                let documents: Result<Vec<_>, _> = objects.iter().map(|object| self.render(object)).collect();
                print(documents?.join("---\n"))
            }
            Self::Json => self.print(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
        }
    }
}

/// Writes to stdout as it is. A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

/// Writes one line for people to stdout, escaped.
pub fn print_line(line: &str) -> anyhow::Result<()> {
    print(format!("{}\n", escape(line)))
}

/// Writes one line to stderr, escaped.
pub fn print_note(line: &str) {
    // With stderr gone there is nobody left to tell.
    io::stderr().write_all(format!("{}\n", escape(line)).as_bytes()).ok();
}

pub fn print_error(message: &str) {
    print_note(&format!("error: {message}"));
}

/// Spells out the characters that would move a terminal's cursor, start a line or reorder one.
pub fn escape(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// 1 if there are findings of error severity, and otherwise 0.
pub fn exit_code(has_errors: bool) -> ExitCode {
    ExitCode::from(u8::from(has_errors))
}

/// Prints each finding with [`Findings::print`], and returns the exit code that they call for.
pub fn report<'a>(sources: &[Source], diagnostics: impl IntoIterator<Item = &'a Diagnostic>) -> ExitCode {
    let mut findings = Findings::new(sources);
    for diagnostic in diagnostics {
        findings.print(diagnostic);
    }
    findings.exit_code()
}

/// Where an object was read: indexes into the sources, and into that source's documents.
#[derive(Clone, Copy)]
pub struct Origin {
    pub source: usize,
    pub document: usize,
}

/// Prints findings on stderr as `file:line: severity[code]: object: field: message`.
///
/// Lines cost a second parse, which is done only for files that have a finding.
pub struct Findings<'a> {
    sources: &'a [Source],
    locators: HashMap<usize, Locator>,
    origins: Option<HashMap<ObjectRef, Origin>>,
    has_errors: bool,
}

impl<'a> Findings<'a> {
    pub fn new(sources: &'a [Source]) -> Self {
        Self { sources, locators: HashMap::new(), origins: None, has_errors: false }
    }

    /// Places the finding at the first object of the name that it gives, if the sources hold one.
    pub fn print(&mut self, diagnostic: &Diagnostic) {
        let origin = diagnostic.object.as_ref().and_then(|object| {
            let origins = self.origins.get_or_insert_with(|| origins(self.sources));
            let unplaced = || ObjectRef { namespace: String::new(), ..object.clone() };
            origins.get(object).or_else(|| origins.get(&unplaced())).copied()
        });
        self.print_at(origin, diagnostic);
    }

    /// For a caller that knows the object's place, which also tells apart two of one name.
    pub fn print_at(&mut self, origin: Option<Origin>, diagnostic: &Diagnostic) {
        self.has_errors |= diagnostic.is_error();
        let Diagnostic { severity, code, message, object, field } = diagnostic;
        let place = origin.and_then(|origin| self.place(origin, field)).unwrap_or_default();
        let object = object.as_ref().map(|object| format!("{object}: ")).unwrap_or_default();
        let field = if field.is_empty() { String::new() } else { format!("{field}: ") };
        print_note(&format!("{place}{severity}[{code}]: {object}{field}{message}"));
    }

    pub fn exit_code(&self) -> ExitCode {
        exit_code(self.has_errors)
    }

    fn place(&mut self, origin: Origin, field: &str) -> Option<String> {
        let Source { name, text } = self.sources.get(origin.source)?;
        let locator = self.locators.entry(origin.source).or_insert_with(|| Locator::new(text));
        Some(match locator.line(origin.document, field) {
            Some(line) => format!("{name}:{line}: "),
            None => format!("{name}: "),
        })
    }
}

fn origins(sources: &[Source]) -> HashMap<ObjectRef, Origin> {
    let mut origins = HashMap::new();
    for (source, Source { text, .. }) in sources.iter().enumerate() {
        for (document, object) in manifest::values(text).iter().flatten().enumerate() {
            origins.entry(ObjectRef::of(object)).or_insert(Origin { source, document });
        }
    }
    origins
}
