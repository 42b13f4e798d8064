//! `policyc check`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::json;

use super::cluster::{ClusterArgs, Connection};
use super::input::{self, Source};
use super::output::{self, Findings, Format, Origin};
use crate::admission::inventory::Inventory;
use crate::check::{self, Lookups, MAX_MATCHERS, Matcher, Options, Profile, Verdict};
use crate::cluster::webhooks;
use crate::diagnostic::Severity;
use crate::manifest::Locator;
use crate::manifest::MAX_TOTAL_BYTES;
use crate::quota::Quota;

/// A webhook on every resource has dozens of findings.
const FINDINGS_SHOWN: usize = 8;

/// Find the webhooks that can lock a cluster out, and mend them
///
/// Exits 1 if a webhook is problematic: while it is down, the cluster cannot start or recover.
/// Namespaces, Services and CRDs among the files, or in the cluster, make the answer more exact.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  helm template my-chart | policyc check -
  policyc check --cluster --kubeconfig ~/.kube/config
  policyc check webhooks.yaml --fix > mended.yaml
  policyc check deploy/ --profile gardener -o json")]
pub struct Args {
    /// Files or folders that hold webhook configurations; - is standard input
    #[arg(required_unless_present = "whole_cluster", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Check every configuration in the cluster
    #[arg(long = "cluster", conflicts_with = "offline")]
    whole_cluster: bool,
    /// Which requests count as critical, and how a webhook is judged
    #[arg(long, default_value = "kubernetes")]
    profile: ProfileName,
    /// A list of further critical requests, each with the fields of the API's Matcher
    #[arg(long, value_name = "FILE")]
    matchers: Option<PathBuf>,
    /// Print a corrected copy of each configuration that needs one, and the findings on stderr
    #[arg(long)]
    fix: bool,
    /// Exit 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// Show all findings of each webhook in the report, not only the first few
    #[arg(long)]
    all: bool,
    /// Print data instead of a report
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ProfileName {
    /// Any cluster
    Kubernetes,
    /// Gardener's own table, verdict and remediation
    Gardener,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = Options {
        profile: match args.profile {
            ProfileName::Kubernetes => Profile::Kubernetes,
            ProfileName::Gardener => Profile::Gardener,
        },
        matchers: args.matchers.as_deref().map(read_matchers).transpose()?.unwrap_or_default(),
        remediate: args.fix,
    };
    let sources = input::read(&args.paths)?;
    let (mut inventory, origins) = read_inventory(&sources)?;
    let Connection { catalog, cluster, runtime } = args.cluster.open()?;
    if args.whole_cluster {
        let cluster = cluster.as_ref().context("--cluster needs --kubeconfig FILE outside a Pod")?;
        inventory.configurations.extend(runtime.block_on(webhooks::configurations(cluster))?);
    }
    if let Some(cluster) = &cluster {
        let lookups = Lookups::of(&inventory.configurations, options.profile);
        runtime.block_on(webhooks::look_up(cluster, &lookups, &mut inventory.surroundings))?;
    }
    let catalog = inventory.catalog(catalog)?;
    let report = check::check(inventory, &catalog, &options)?;

    // The cluster's webhooks come last, and have no origin.
    let origins = origins.into_iter().map(Some).chain(std::iter::repeat(None));
    let verdicts: Vec<_> = report.verdicts.iter().zip(origins).collect();
    if args.fix {
        let mut findings = Findings::new(&sources);
        for (verdict, origin) in &verdicts {
            verdict.diagnostics.iter().for_each(|finding| findings.print_at(*origin, finding));
        }
        args.output.unwrap_or(Format::Yaml).print_objects(&report.remediated)?;
    } else if let Some(format) = args.output {
        format.print(&json!({"verdicts": report.verdicts}))?;
    } else {
        print_report(&verdicts, &sources, if args.all { usize::MAX } else { FINDINGS_SHOWN })?;
    }
    let threshold = if args.strict { Severity::Warning } else { Severity::Error };
    Ok(output::exit_code(report.verdicts.iter().any(|verdict| worst(verdict) >= threshold)))
}

/// Also returns where each webhook was read.
fn read_inventory(sources: &[Source]) -> anyhow::Result<(Inventory, Vec<Origin>)> {
    let (mut inventory, mut origins) = (Inventory::default(), Vec::new());
    let (mut objects, memory) = (0, Quota::new(MAX_TOTAL_BYTES));
    for (source, file) in sources.iter().enumerate() {
        for (document, object) in file.documents()?.iter().enumerate() {
            let before = inventory.configurations.len();
            inventory.add(object, &memory).with_context(|| file.name.clone())?;
            let webhooks = inventory.configurations[before..].iter().flat_map(|added| &added.webhooks);
            origins.extend(webhooks.map(|_| Origin { source, document }));
            objects += 1;
        }
    }
    // A command that failed earlier in a pipeline must not pass the check.
    ensure!(objects > 0 || sources.is_empty(), "the input holds no objects");
    Ok((inventory, origins))
}

fn read_matchers(path: &Path) -> anyhow::Result<Vec<Matcher>> {
    let source = input::read_one(path)?;
    let documents = source.documents()?;
    ensure!(!documents.is_empty(), "{} holds no matchers", source.name);
    ensure!(documents.len() <= MAX_MATCHERS, "{}: over the limit of {MAX_MATCHERS} matchers", source.name);
    let matchers = documents.iter().map(|document| {
        let matcher: Matcher = document.decode()?;
        matcher.validate().map(|()| matcher).map_err(|cause| document.error(cause))
    });
    matchers.collect::<Result<_, _>>().with_context(|| source.name.clone())
}

fn worst(verdict: &Verdict) -> Severity {
    verdict.diagnostics.iter().map(|finding| finding.severity).max().unwrap_or(Severity::Info)
}

fn print_report(
    verdicts: &[(&Verdict, Option<Origin>)],
    sources: &[Source],
    shown: usize,
) -> anyhow::Result<()> {
    let mut locators = HashMap::new();
    let mut place = |origin: Origin, field: &str| {
        let Source { name, text } = &sources[origin.source];
        let locator = locators.entry(origin.source).or_insert_with(|| Locator::new(text));
        Some(format!("{name}:{}", locator.line(origin.document, field)?))
    };
    let mut heading = None;
    for (verdict, origin) in verdicts {
        if heading.replace(&verdict.configuration) != Some(&verdict.configuration) {
            output::print_line(&verdict.configuration.to_string())?;
        }
        let status = match worst(verdict) {
            Severity::Error => "PROBLEMATIC",
            Severity::Warning => "has warnings",
            Severity::Info => "ok",
        };
        output::print_line(&format!("  {}: {status}", verdict.webhook))?;
        for finding in verdict.diagnostics.iter().take(shown) {
            let place = origin.and_then(|origin| place(origin, &finding.field));
            let place = place.map(|place| format!(" ({place})")).unwrap_or_default();
            output::print_line(&format!(
                "    {}[{}] {}{place}",
                finding.severity, finding.code, finding.field
            ))?;
            for sentence in finding.message.split_inclusive(". ") {
                output::print_line(&format!("      {}", sentence.trim_end()))?;
            }
        }
        if verdict.diagnostics.len() > shown {
            output::print_line(&format!(
                "    and {} more; --all shows them",
                verdict.diagnostics.len() - shown
            ))?;
        }
    }
    let count = |severity| verdicts.iter().filter(|(verdict, _)| worst(verdict) == severity).count();
    let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
    let hint = if errors + warnings > 0 { " --fix prints corrected configurations." } else { "" };
    let total = verdicts.len();
    output::print_line(&format!(
        "Webhooks checked: {total}; problematic: {errors}; with warnings: {warnings}.{hint}"
    ))
}
