//! `policyc generate`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use serde_json::Value;
use similar::TextDiff;

use super::cluster::{ClusterArgs, Connection};
use super::input::{self, Source};
use super::output::{self, Findings, Format, OutputArgs};
use crate::admission::{Event, Operation, Request, User};
use crate::catalog::Catalog;
use crate::cluster::reads::{ClusterReads, SystemWorld};
use crate::diagnostic::{Diagnostic, ObjectRef};
use crate::generate::{
    self, Action, Cause, Options, Outcome, Planner, Policy, Reads, RuleResult, Snapshot, Step, UpdateRequest,
    Verb, label,
};

/// Show what generate policies would create, update or delete
///
/// Nothing is written. The objects to create or update are printed; with --diff, the whole plan.
/// Exits 1 if a rule fails.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  policyc generate policy.yaml --trigger namespace.yaml
  policyc generate policy.yaml --trigger namespace.yaml --snapshot secrets/ --diff
  policyc generate policy.yaml --trigger namespace.yaml --operation DELETE --kubeconfig ~/.kube/config --diff
  policyc generate new.yaml --trigger new.yaml --old current.yaml --kubeconfig ~/.kube/config --diff")]
pub struct Args {
    /// Files or folders that hold policies, and perhaps their exceptions; - is standard input
    #[arg(required = true, value_name = "POLICY")]
    policies: Vec<PathBuf>,
    /// The changed objects, each planned by itself: triggers, sources, generated objects or policies.
    /// An AdmissionReview or an UpdateRequest is taken as it is
    #[arg(long, value_name = "FILE")]
    trigger: PathBuf,
    /// Objects that stand in for the cluster: sources, Namespaces, CRDs, what was generated before
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with = "kubeconfig")]
    snapshot: Vec<PathBuf>,
    /// CREATE, UPDATE or DELETE [default: CREATE, or UPDATE with --old]
    #[arg(long)]
    operation: Option<Operation>,
    /// The objects before an update, in the order of --trigger
    #[arg(long, value_name = "FILE")]
    old: Option<PathBuf>,
    /// Who makes the change
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    user: String,
    /// A group of that user; may be repeated
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
    /// Let a synchronized rule replace an object that no policy generated
    #[arg(long)]
    adopt: bool,
    /// Print the plan as a diff, with a Secret's data masked
    #[arg(long, conflicts_with = "output")]
    diff: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let sources = input::read(&args.policies)?;
    let (policies, mut objects) = read_policies(&sources)?;
    let triggers = read_objects(&args.trigger)?;
    let exceptions = objects.extract_if(.., |object| {
        let ObjectRef { api_version, kind, .. } = ObjectRef::of(object);
        generate::is_exception(&api_version, &kind)
    });
    let exceptions: Vec<_> = exceptions.map(Arc::new).collect();

    let offline = args.cluster.offline || !args.snapshot.is_empty();
    let Connection { catalog, cluster, runtime } = ClusterArgs { offline, ..args.cluster.clone() }.open()?;
    let (snapshot, live);
    let (reads, catalog): (&dyn Reads, &Catalog) = if let Some(cluster) = cluster {
        live = ClusterReads::new(cluster, Arc::clone(&catalog), runtime.handle().clone(), &[]);
        (&live, &catalog)
    } else {
        // A file of triggers often starts with their Namespace, or with their kind's definition.
        let sets_the_scene = |object: &&Value| {
            (object["kind"] == "Namespace" || object["kind"] == "CustomResourceDefinition")
                && object["metadata"]["name"].is_string()
        };
        objects.extend(triggers.iter().filter(sets_the_scene).cloned());
        for source in input::read(&args.snapshot)? {
            objects.extend(source.values()?);
        }
        snapshot = Snapshot::new(objects, catalog).context("cannot use the snapshot")?;
        (&snapshot, snapshot.catalog())
    };
    let options = Options { adopt: args.adopt, ..Options::default() };
    let planner = Planner {
        policies: &policies,
        exceptions: &exceptions,
        catalog,
        reads,
        world: &SystemWorld::default(),
        options,
    };
    let steps: Vec<Step> =
        args.causes(triggers, catalog)?.iter().flat_map(|cause| planner.plan(cause).steps).collect();

    let mut findings = Findings::new(&sources);
    let of_policies: Vec<_> = policies.iter().flat_map(|policy| policy.findings(catalog)).collect();
    let warnings: BTreeSet<_> =
        of_policies.iter().chain(steps.iter().flat_map(|step| &step.diagnostics)).collect();
    warnings.into_iter().for_each(|warning| findings.print(warning));
    for result in steps.iter().map(|step| &step.result).filter(|result| result.outcome == Outcome::Error) {
        let cause = result
            .message
            .strip_prefix(result.code)
            .map_or(&*result.message, |rest| rest.trim_start_matches(": "));
        findings.print(
            &Diagnostic::error(result.code, format!("{}: {cause}", whose(result)))
                .about(result.policy.clone()),
        );
    }
    if args.diff {
        output::print(diff(&steps, reads)?)?;
    } else {
        print_objects(&steps, args.output.output)?;
    }
    Ok(findings.exit_code())
}

/// The policies that generate, and the objects that are no policies at all.
fn read_policies(sources: &[Source]) -> anyhow::Result<(Vec<Arc<Policy>>, Vec<Value>)> {
    let (mut policies, mut others) = (Vec::new(), Vec::new());
    for source in sources {
        for document in source.documents()? {
            match Policy::read(&document.json) {
                Some(policy) => policies.extend(policy.may_generate().then_some(policy)),
                None => others.push(document.decode::<Value>().with_context(|| source.name.clone())?),
            }
        }
    }
    ensure!(!policies.is_empty(), "the files hold no GeneratingPolicy, and no policy with a generate rule");
    // A folder of policies may hold a kustomization, or a test's settings.
    others.retain(|object| {
        object["metadata"]["name"].is_string()
            && object["kind"].is_string()
            && object["apiVersion"].is_string()
    });
    Ok((policies, others))
}

fn read_objects(path: &Path) -> anyhow::Result<Vec<Value>> {
    let objects: anyhow::Result<Vec<_>> = input::read(&[path])?.iter().map(Source::values).collect();
    let objects: Vec<Value> = objects?.into_iter().flatten().collect();
    ensure!(!objects.is_empty(), "{} holds no object", path.display());
    Ok(objects)
}

impl Args {
    fn causes(&self, triggers: Vec<Value>, catalog: &Catalog) -> anyhow::Result<Vec<Cause>> {
        let old = self.old.as_deref().map(read_objects).transpose()?.unwrap_or_default();
        ensure!(
            old.is_empty() || old.len() == triggers.len(),
            "--old must hold as many objects as --trigger"
        );
        let operation =
            self.operation.unwrap_or(if old.is_empty() { Operation::Create } else { Operation::Update });
        let user = User { username: self.user.clone(), groups: self.groups.clone(), ..User::default() };
        let mut old = old.into_iter();
        let causes = triggers.into_iter().zip(1..).map(|(object, number)| {
            let old_object = old.next().unwrap_or_default();
            let [before, after] = [&old_object, &object].map(ObjectRef::of);
            let cause = match object["kind"].as_str() {
                _ if !old_object.is_null() && (&before.kind, &before.name) != (&after.kind, &after.name) => {
                    Err(anyhow!("it is {after}, but --old has {before} in its place"))
                }
                Some("UpdateRequest") => UpdateRequest::read(&object)
                    .map(|request| Cause::UpdateRequest(request.into()))
                    .map_err(|problem| anyhow!(problem)),
                Some("AdmissionReview") => Cause::of_review(object, catalog).map_err(Into::into),
                _ => {
                    let event =
                        Event { operation, object, old_object, user: user.clone(), ..Event::default() };
                    Request::from_event(event, catalog)
                        .map(|request| Cause::Admission(request.into()))
                        .map_err(Into::into)
                }
            };
            cause.with_context(|| format!("{}: object {number}", self.trigger.display()))
        });
        causes.collect()
    }
}

/// What the objects on standard output do not show goes to standard error.
fn print_objects(steps: &[Step], format: Format) -> anyhow::Result<()> {
    let actions = || steps.iter().flat_map(|step| &step.actions);
    let objects: Vec<_> = actions().map(|action| &action.object).filter(|object| !object.is_null()).collect();
    for action in actions().filter(|action| action.verb == Verb::Delete) {
        output::print_note(&format!("would delete {}", action.target));
    }
    if objects.is_empty() && steps.iter().all(|step| step.result.outcome != Outcome::Error) {
        output::print_note("nothing to create or update; --diff says why");
    }
    format.print_objects(&objects)
}

fn whose(RuleResult { rule, trigger, .. }: &RuleResult) -> String {
    let rule = if rule.is_empty() { "the policy".into() } else { format!("rule {rule}") };
    if trigger.object.kind.is_empty() { rule } else { format!("{rule}, for {}", trigger.object) }
}

fn diff(steps: &[Step], reads: &dyn Reads) -> anyhow::Result<String> {
    let mut text = String::new();
    let mut line = |line: &str| writeln!(text, "{}", output::escape(line));
    for Step { result, actions, .. } in steps {
        let skipped = if result.outcome == Outcome::Skip { "skipped: " } else { "" };
        line(&format!("# {}: {}: {skipped}{}", result.policy, whose(result), result.message))?;
        for Action { verb, target, object, server_side_apply, .. } in actions {
            line(&format!("{} {target}", format!("{verb:?}").to_lowercase()))?;
            if object.is_null() {
                continue;
            }
            let live = if *verb == Verb::Update { reads.get(target)? } else { None };
            let (mut before, mut after) = (live.as_deref().map(comparable), comparable(object));
            if let Some(before) = before.as_ref().filter(|_| *server_side_apply) {
                // An apply leaves what it does not mention.
                let applied = std::mem::replace(&mut after, before.clone());
                json_patch::merge(&mut after, &applied);
            }
            mask(before.as_mut(), &mut after);
            let before = before.map(|object| Format::Yaml.render(&object)).transpose()?.unwrap_or_default();
            let changes = TextDiff::from_lines(before.as_str(), Format::Yaml.render(&after)?.as_str())
                .unified_diff()
                .to_string();
            changes.lines().try_for_each(&mut line)?;
        }
    }
    Ok(text)
}

/// An object without what the server, or the bookkeeping of generation, adds to it.
fn comparable(object: &Value) -> Value {
    let mut object = generate::as_stored(object).into_owned();
    object.as_object_mut().and_then(|fields| fields.remove("status"));
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|field, _| !generate::SERVER_METADATA.contains(&field.as_str()));
        if let Some(Value::Object(labels)) = metadata.get_mut("labels") {
            labels.retain(|key, _| {
                !key.starts_with(label::PREFIX) || key == label::POLICY_NAME || key == label::RULE_NAME
            });
        }
    }
    object
}

/// Hides a Secret's values, and its annotations, which may repeat them. A change still shows.
fn mask(before: Option<&mut Value>, after: &mut Value) {
    if after["kind"] != "Secret" {
        return;
    }
    let mut absent = Value::Null;
    let before = before.unwrap_or(&mut absent);
    for path in ["/data", "/metadata/annotations"] {
        let old = before.pointer(path).cloned().unwrap_or_default();
        for (key, value) in after.pointer_mut(path).and_then(Value::as_object_mut).into_iter().flatten() {
            *value =
                if old.get(key).is_some_and(|old| old != value) { "*** (changed)" } else { "***" }.into();
        }
        for (_, value) in before.pointer_mut(path).and_then(Value::as_object_mut).into_iter().flatten() {
            *value = "***".into();
        }
    }
}
