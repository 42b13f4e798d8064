//! Finds webhooks that can lock a cluster out, and mends them.
//!
//! A profile is a table of critical requests, a judgement of each webhook against it, and a remedy.
//! Matching is that of [`crate::admission`]. A webhook is problematic when a finding is an error.

mod findings;
mod gardener;
mod matcher;
mod reach;
mod remedy;
mod risk;
mod split;
mod table;

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::matcher::Matcher;
pub use self::risk::{Checker, Effect, Risk};
use crate::admission::inventory::{Inventory, Surroundings};
use crate::admission::names::NAMESPACE_NAME_LABEL;
use crate::admission::{Configuration, Webhook, selector};
use crate::catalog::Catalog;
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::{manifest, parallel};

/// Every webhook is tried against every matcher.
pub const MAX_MATCHERS: usize = 1000;

/// Of a webhook and a critical request, in one call. A webhook on everything has about 130.
pub const MAX_MATCHES: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the webhooks match critical requests more often than the limit of {MAX_MATCHES}; check fewer at once"
)]
pub struct TooManyMatches;

/// A remedy that makes a mutating webhook fail open can make timeouts add up, which the next pass mends.
const REMEDY_PASSES: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    #[default]
    Kubernetes,
    Gardener,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub profile: Profile,
    /// Further critical requests.
    pub matchers: Vec<Matcher>,
    pub remediate: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// One for each webhook, in input order.
    pub verdicts: Vec<Verdict>,
    /// A corrected copy of each configuration that needs one.
    pub remediated: Vec<Configuration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub configuration: ObjectRef,
    pub webhook: String,
    pub problematic: bool,
    /// The critical resources that it gets, whatever its failure policy and timeout.
    pub matched: Vec<String>,
    pub diagnostics: Vec<Diagnostic>,
}

/// What a profile says of one webhook. The findings' fields are relative to it.
struct Judgement {
    matched: Vec<String>,
    findings: Vec<Diagnostic>,
}

pub fn check(inventory: Inventory, catalog: &Catalog, options: &Options) -> Result<Report, TooManyMatches> {
    let Inventory { configurations, surroundings, .. } = inventory;
    let mut report = Report::default();
    match options.profile {
        Profile::Gardener => {
            let gardener = gardener::Gardener::new(&options.matchers);
            let checked = parallel::map(configurations, |configuration| {
                let (judgements, remedy) = gardener.check(&configuration, options.remediate)?;
                Ok((verdicts(&configuration, judgements), remedy))
            });
            for outcome in checked {
                let (verdicts, remedy) = outcome?;
                report.verdicts.extend(verdicts);
                report.remediated.extend(remedy);
            }
        }
        Profile::Kubernetes => {
            let checker = Checker::new(catalog, &options.matchers);
            let survey = checker.survey(&configurations, &surroundings)?;
            if options.remediate {
                report.remediated = remediate(&checker, configurations.clone(), &surroundings, &survey)?;
            }
            let judged = parallel::map(configurations.into_iter().zip(survey), |(configuration, risks)| {
                let webhooks = configuration.webhooks.iter().zip(&risks);
                verdicts(&configuration, webhooks.map(|(webhook, risks)| findings::judge(webhook, risks)))
            });
            report.verdicts.extend(judged.into_iter().flatten());
        }
    }
    Ok(report)
}

fn remediate(
    checker: &Checker,
    mut configurations: Vec<Configuration>,
    surroundings: &Surroundings,
    survey: &[Vec<Vec<Risk>>],
) -> Result<Vec<Configuration>, TooManyMatches> {
    let (mut mended, mut survey) = (BTreeSet::new(), Cow::Borrowed(survey));
    for _ in 0..REMEDY_PASSES {
        let all = configurations.iter_mut().zip(&*survey).enumerate();
        let changed: Vec<_> =
            all.filter_map(|(index, (it, risks))| remedy::mend(it, risks).then_some(index)).collect();
        if changed.is_empty() {
            break;
        }
        mended.extend(changed);
        survey = checker.survey(&configurations, surroundings)?.into();
    }
    let all = configurations.into_iter().enumerate();
    Ok(all.filter_map(|(index, it)| mended.contains(&index).then_some(it)).collect())
}

fn verdicts(configuration: &Configuration, judgements: impl IntoIterator<Item = Judgement>) -> Vec<Verdict> {
    let verdict = |(index, (webhook, Judgement { matched, findings })): (usize, (&Webhook, Judgement))| {
        let diagnostics: Vec<_> = findings.into_iter().map(|it| configuration.place(index, it)).collect();
        Verdict {
            configuration: configuration.reference(),
            webhook: webhook.name.clone(),
            problematic: diagnostics.iter().any(Diagnostic::is_error),
            matched,
            diagnostics,
        }
    };
    configuration.webhooks.iter().zip(judgements).enumerate().map(verdict).collect()
}

/// The objects that could change an answer, for a caller that has a cluster to ask.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Lookups {
    pub namespaces: BTreeSet<String>,
    /// By namespace and name.
    pub services: BTreeSet<(String, String)>,
    pub crds: BTreeSet<String>,
}

impl Lookups {
    pub fn of(configurations: &[Configuration], profile: Profile) -> Self {
        let mut lookups = Self::default();
        let webhooks = configurations.iter().flat_map(|it| &it.webhooks);
        for webhook in webhooks.filter(|_| profile == Profile::Kubernetes) {
            let own = reach::own_namespace(webhook);
            let selects_objects = webhook.object_selector.iter().any(|it| !selector::is_empty(it));
            let mut terms = webhook.namespace_selector.iter().flat_map(selector::terms);
            if selects_objects || terms.any(|term| term.key != NAMESPACE_NAME_LABEL) {
                lookups.namespaces.extend(table::TABLE.namespaces().chain(own).map(String::from));
            }
            if let Some((own, service)) =
                own.zip(webhook.client_config.service.as_ref()).filter(|_| selects_objects)
            {
                lookups.services.insert((own.into(), service.name.clone()));
            }
        }
        lookups
    }
}

fn embedded_table<T: DeserializeOwned>(yaml: &str) -> T {
    let table = manifest::value(yaml).expect("a built-in table is YAML");
    T::deserialize(table).expect("a built-in table has the fields of its type")
}

/// The first few of `names`, and how many more there are.
fn listing(names: &[&str]) -> String {
    match names.split_at_checked(3) {
        Some((first, more)) if more.len() > 1 => format!("{} and {} more", first.join(", "), more.len()),
        _ => names.join(", "),
    }
}
