//! `policyc explain`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::cluster::{ClusterArgs, Connection};
use super::compile::OptionsArgs;
use super::input;
use super::output::{self, Findings, Format, Origin};
use crate::admission::route::Outcome;
use crate::admission::rule::Target;
use crate::admission::{Event, Operation, Request, User};
use crate::cluster::webhooks;
use crate::compile::{self, Compiler, Position, RuleRef};
use crate::explain::{Question, Route, Setup, Subject};

/// Hundreds of policies may ask for a Pod.
const RULES_SHOWN: usize = 5;

/// Tell which webhooks a request reaches, and why
///
/// Policies are compiled first; webhook configurations are taken as they are. Namespaces and CRDs among
/// the files count as present. Exits 1 if a policy or a configuration has an error.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  policyc explain policies/ --object pod.yaml
  policyc explain policies/ namespace.yaml --object pod.yaml --subresource exec --user alice
  policyc explain webhooks.yaml --object new.yaml --old-object old.yaml -o json
  policyc explain --cluster --kubeconfig ~/.kube/config --review review.json")]
pub struct Args {
    /// Files or folders of policies and webhook configurations; - is standard input
    #[arg(required_unless_present = "whole_cluster", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also take every configuration in the cluster
    #[arg(long = "cluster", conflicts_with = "offline")]
    whole_cluster: bool,
    /// Show every webhook and policy rule, also the webhooks that have no rule for the request
    #[arg(long)]
    all: bool,
    /// Print data instead of a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    options: OptionsArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The request")]
struct RequestArgs {
    /// The object; for a subresource, its parent
    #[arg(long, value_name = "FILE", required_unless_present_any = ["old_object", "review"])]
    object: Option<PathBuf>,
    /// The object before an UPDATE, or the one that is deleted
    #[arg(long, value_name = "FILE")]
    old_object: Option<PathBuf>,
    /// CREATE, UPDATE, DELETE or CONNECT [default: what the objects and the subresource imply]
    #[arg(long, value_parser = |text: &str| text.to_uppercase().parse::<Operation>())]
    operation: Option<Operation>,
    /// Such as status, scale or exec
    #[arg(long)]
    subresource: Option<String>,
    /// For an object that names none [default: default]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Who asks; gets the groups that the API server gives such a user [default: unknown]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// A further group of the user
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// An AdmissionReview or its request, in place of the flags above
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["object", "old_object", "operation", "subresource", "namespace", "user", "group"])]
    review: Option<PathBuf>,
}

impl RequestArgs {
    fn into_subject(self) -> anyhow::Result<Subject> {
        if let Some(path) = &self.review {
            return Ok(Subject::Review(input::read_one(path)?.value()?));
        }
        let read =
            |path: &Option<PathBuf>| path.as_deref().map_or(Ok(Value::Null), |path| self.read_object(path));
        let (object, old_object) = (read(&self.object)?, read(&self.old_object)?);
        if object["kind"] == "AdmissionReview" {
            return Ok(Subject::Review(object));
        }
        let operation = self.operation.unwrap_or(match (&object, &old_object) {
            (_, Value::Null) => Operation::Create,
            (Value::Null, _) => Operation::Delete,
            _ => Operation::Update,
        });
        let user = authenticated(self.user.unwrap_or_default(), self.group);
        let event =
            Event { operation, object, old_object, subresource: self.subresource.unwrap_or_default(), user };
        Ok(Subject::Event { event: event.into(), states_operation: self.operation.is_some() })
    }

    fn read_object(&self, path: &Path) -> anyhow::Result<Value> {
        let source = input::read_one(path)?;
        let [mut object] = <[Value; 1]>::try_from(source.values()?).map_err(|objects| {
            anyhow!("{} holds {} objects, and a request has one", source.name, objects.len())
        })?;
        if let (Some(wanted), Some(Value::Object(metadata))) = (&self.namespace, object.get_mut("metadata")) {
            match metadata.insert("namespace".into(), wanted.as_str().into()) {
                Some(Value::String(own)) if own != *wanted && !own.is_empty() => {
                    bail!("{} is in namespace {own}, not {wanted}", source.name)
                }
                _ => {}
            }
        }
        Ok(object)
    }
}

fn authenticated(username: String, mut groups: Vec<String>) -> User {
    if let ["system", "serviceaccount", namespace, _] = username.split(':').collect::<Vec<_>>()[..] {
        groups.extend(["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]);
    }
    match username.as_str() {
        "system:anonymous" => groups.push("system:unauthenticated".into()),
        "" if groups.is_empty() => {}
        _ => groups.push("system:authenticated".into()),
    }
    User { username, groups, ..User::default() }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (options, subject) = (args.options.into_options()?, args.request.into_subject()?);
    let sources = input::read(&args.paths)?;
    let Connection { catalog, cluster, runtime } = args.cluster.open()?;
    let texts: Vec<_> = sources.iter().map(|source| &source.text).collect();
    let mut setup =
        Setup::read(&texts, &options, &Compiler::new(0), &catalog).map_err(|error| match error {
            compile::Error::Manifest { index, error } => anyhow!("{}: {error}", sources[index].name),
            other => other.into(),
        })?;
    let question = Question::new(subject, setup.catalog())?;
    if args.whole_cluster {
        let cluster = cluster.as_ref().context("--cluster needs --kubeconfig FILE outside a Pod")?;
        setup.inventory.configurations.extend(runtime.block_on(webhooks::configurations(cluster))?);
    }
    // "It reaches no webhook" would be a wrong answer to a wrong path, or to a command that failed earlier.
    ensure!(
        args.whole_cluster || !setup.inventory.configurations.is_empty(),
        "the input holds no policy and no webhook configuration"
    );
    if let Some(cluster) = &cluster {
        runtime.block_on(webhooks::look_up(
            cluster,
            &question.lookups(),
            &mut setup.inventory.surroundings,
        ))?;
    }

    let mut findings = Findings::new(&sources);
    for (position, diagnostic) in &setup.diagnostics {
        let origin = position.map(|Position { manifest, document }| Origin { source: manifest, document });
        findings.print_at(origin, diagnostic);
    }
    let routes = setup.explain(&question);
    match args.output {
        Some(format) => format.print(&json!({"routes": routes}))?,
        None => print_table(&question.request, &routes, args.all)?,
    }
    Ok(findings.exit_code())
}

fn print_table(request: &Request, routes: &[Route], all: bool) -> anyhow::Result<()> {
    let reached = routes.iter().filter(|route| route.outcome == Outcome::Reached).count();
    let uncertain = match routes.iter().filter(|route| route.outcome == Outcome::Uncertain).count() {
        0 => String::new(),
        count => format!(", and perhaps {count} more"),
    };
    let place = if request.is_namespaced() { format!("{}/", request.namespace) } else { String::new() };
    let what = format!("{} {} {place}{}", request.operation, Target::of(request).entry(), request.name);
    output::print_line(&format!("{what} reaches {reached} of {} webhooks{uncertain}.", routes.len()))?;

    // A short list is shown whole: then the nearest rule is what its reader is after.
    let shown: Vec<_> = routes.iter().filter(|route| all || route.is_covered || routes.len() <= 10).collect();
    let width = shown.iter().map(|route| route.webhook.len()).max().unwrap_or_default().clamp(7, 50);
    let row = |called: &str, webhook: &str, why: &str| {
        output::print_line(&format!("  {called:7}  {webhook:width$}  {why}"))
    };
    let mut heading = None;
    for route in &shown {
        let configuration = (route.stage, &route.configuration);
        if heading.replace(configuration) != Some(configuration) {
            output::print_line("")?;
            output::print_line(&format!("{}WebhookConfiguration {}", route.stage, route.configuration))?;
            row("CALLED", "WEBHOOK", "WHY")?;
        }
        let called = match route.outcome {
            Outcome::Reached => "yes",
            Outcome::Skipped => "no",
            Outcome::Denied => "DENIES",
            Outcome::Uncertain => "perhaps",
        };
        row(called, &route.webhook, &route.reason)?;
        let (listed, more) =
            route.rules.split_at(route.rules.len().min(if all { usize::MAX } else { RULES_SHOWN }));
        let verb = if route.outcome == Outcome::Skipped { "kept from" } else { "for" };
        for RuleRef { policy, rule } in listed {
            let rule = if rule.is_empty() { String::new() } else { format!(", rule {rule}") };
            output::print_line(&format!("{:13}{verb} {policy}{rule}", ""))?;
        }
        if !more.is_empty() {
            output::print_line(&format!("{:13}and {} more rules; --all shows them", "", more.len()))?;
        }
    }
    match routes.len() - shown.len() {
        0 => Ok(()),
        hidden => {
            output::print_line(&format!("{hidden} more webhooks have no rule for it; --all shows them."))
        }
    }
}
