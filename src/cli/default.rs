//! `policyc default`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::input;
use super::output::{Findings, Origin, OutputArgs};
use crate::diagnostic::Diagnostic;
use crate::manifest::Document;
use crate::policy::defaults::{self, Options};
use crate::policy::{Policy, ReadError};

/// Fill in policies' defaults, and derive their rules for Pod controllers
///
/// Prints each policy as the API server would store it, and each change on stderr. An AdmissionReview
/// is answered, and any other object passes through. Exits 1 if a policy has errors.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  policyc default policies/ | kubectl diff -f -
  policyc default policy.yaml --patch -o json
  policyc default policy.yaml --inline-autogen
  policyc default review.json -o json")]
pub struct Args {
    /// Files or folders of policies; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also write the derived rules into spec.rules, for engines that do not derive them
    #[arg(long)]
    inline_autogen: bool,
    /// Print each policy's JSON Patch, messages and status.autogen instead of the policy
    #[arg(long)]
    patch: bool,
    #[command(flatten)]
    output: OutputArgs,
}

/// What one document comes to.
#[derive(Default)]
struct Outcome {
    object: Value,
    /// `None` for an object that passes through.
    report: Option<Value>,
    diagnostics: Vec<Diagnostic>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = Options { inline_autogen: args.inline_autogen };
    let sources = input::read(&args.paths)?;
    let (mut objects, mut reports, mut diagnostics) = (Vec::new(), Vec::new(), Vec::new());
    for (source, file) in sources.iter().enumerate() {
        for (document, found) in file.documents()?.iter().enumerate() {
            let outcome = default(found, options).with_context(|| format!("{}:{}", file.name, found.line))?;
            objects.push(outcome.object);
            reports.extend(outcome.report);
            diagnostics
                .extend(outcome.diagnostics.into_iter().map(|found| (Origin { source, document }, found)));
        }
    }
    ensure!(!reports.is_empty(), "the input holds no policy and no AdmissionReview");

    match objects.as_slice() {
        _ if args.patch => args.output.output.print(&reports)?,
        [review] if review["kind"] == "AdmissionReview" => args.output.output.print(review)?,
        _ => args.output.output.print_objects(&objects)?,
    }
    let mut findings = Findings::new(&sources);
    for (origin, diagnostic) in &diagnostics {
        findings.print_at(Some(*origin), diagnostic);
    }
    Ok(findings.exit_code())
}

fn default(document: &Document, options: Options) -> anyhow::Result<Outcome> {
    let object: Value = document.decode()?;
    if document.kind == "AdmissionReview" {
        let reviewed = defaults::review(&object, options)?;
        let report =
            json!({"patch": reviewed.patch, "messages": reviewed.messages, "autogen": reviewed.autogen});
        return Ok(Outcome {
            object: reviewed.review,
            report: Some(report),
            diagnostics: reviewed.diagnostics,
        });
    }
    let policy = match Policy::read(&document.json) {
        Err(ReadError::OtherKind(_)) => return Ok(Outcome { object, ..Outcome::default() }),
        read => read?,
    };
    let (defaulted, notes) = match defaults::apply(&policy, object.clone(), options) {
        Ok(defaulted) => {
            let note =
                |change: &defaults::Change| Diagnostic::info("defaulted", &change.message).at(&change.field);
            let notes = defaulted.changes.iter().map(note).collect();
            (defaulted, notes)
        }
        Err(error) => {
            let unchanged = defaults::Defaulted { object, changes: Vec::new(), autogen: json!({}) };
            (unchanged, vec![Diagnostic::error("not-defaulted", error.problem).at(error.field)])
        }
    };
    let report = json!({
        "policy": policy.reference,
        "patch": defaulted.patch(),
        "messages": defaulted.messages(),
        "autogen": defaulted.autogen,
    });
    let notes = notes.into_iter().map(|note| note.about(policy.reference.clone()));
    let diagnostics = policy.diagnostics.iter().cloned().chain(notes).collect();
    Ok(Outcome { object: defaulted.object, report: Some(report), diagnostics })
}
