//! `policyc compile`, and the options that it shares with `policyc explain`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use serde_json::Value;

use super::cluster::ClusterArgs;
use super::input::{self, Source};
use super::output::{self, Findings, Origin, OutputArgs};
use crate::catalog::Catalog;
use crate::compile::{
    self, Compiled, Compiler, Endpoint, Exemptions, LiveError, Narrowing, Options, Position, Stage,
};

/// `kubectl apply` keeps a copy of the object in an annotation, which may be this large.
const CLIENT_SIDE_APPLY_BYTES: usize = 250 << 10;

/// Compile policies into webhook configurations
///
/// Prints a validating and a mutating configuration, ready for `kubectl apply -f -`. Diagnostics go
/// to standard error. Exits 1 if one of them is an error.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  policyc compile policies/
  policyc compile policies/ --kubeconfig ~/.kube/config --ca-bundle ca.pem | kubectl apply -f -
  helm template my-policies | policyc compile - --service guard/webhook:8443 -o json")]
pub struct Args {
    /// Files or folders of policies and CustomResourceDefinitions; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The configurations as the cluster holds them, to keep their CA bundle and a platform's terms
    #[arg(long, value_name = "PATH")]
    live: Vec<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    options: OptionsArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Webhook options")]
pub struct OptionsArgs {
    /// The stem of every configuration and webhook name
    #[arg(long, default_value = "policyc")]
    name: String,
    /// The Service that receives requests [default: NAME/NAME-svc:443]
    #[arg(long, value_name = "NAMESPACE/NAME[:PORT]", conflicts_with = "url")]
    service: Option<String>,
    /// The base URL that receives requests
    #[arg(long)]
    url: Option<String>,
    /// The PEM certificates that the API server is to trust [default: none, for an injector to add]
    #[arg(long, value_name = "FILE")]
    ca_bundle: Option<PathBuf>,
    /// The timeout for policies that set none
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    timeout: i32,
    /// How much of the policies' own filtering the API server does
    #[arg(long, default_value = "full", value_parser = ["full", "kyverno", "none"])]
    narrowing: String,
    /// Give every webhook failurePolicy Ignore
    #[arg(long)]
    force_ignore: bool,
    /// Exempt these namespaces, in place of kube-system and the Service's own
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    exempt_namespace: Vec<String>,
    /// Exempt no namespace by name
    #[arg(long, conflicts_with = "exempt_namespace")]
    no_exempt_namespaces: bool,
    /// Send only requests whose namespace satisfies this label selector
    #[arg(long, value_name = "SELECTOR")]
    namespace_selector: Option<String>,
    /// Send only requests whose object satisfies this label selector
    #[arg(long, value_name = "SELECTOR")]
    object_selector: Option<String>,
    /// Send only requests that satisfy this CEL condition
    #[arg(long, value_name = "NAME=EXPRESSION", value_parser = pair)]
    match_condition: Vec<(String, String)>,
    /// Put a label on both configurations
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// Put an annotation on both configurations
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    annotation: Vec<(String, String)>,
    /// List the CEL policies' names in their webhook's path, as Kyverno's server requires
    #[arg(long)]
    policy_names_in_paths: bool,
    /// Keep the live configurations' selector terms on this label key
    #[arg(long, value_name = "KEY")]
    platform_selector_key: Vec<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("it has no '='")
}

impl OptionsArgs {
    pub fn into_options(self) -> anyhow::Result<Options> {
        let mut options = Options::named(&self.name);
        if let Some(service) = &self.service {
            let (name, port) = service.split_once(':').unwrap_or((service, "443"));
            let (namespace, name) = name.split_once('/').context("--service: write NAMESPACE/NAME[:PORT]")?;
            let port = port.parse().with_context(|| format!("--service: {port:?} is not a port"))?;
            options.endpoint = Endpoint::service(&options.name, namespace, name, port);
        }
        options.endpoint = self.url.map_or(options.endpoint, Endpoint::Url);
        let keeps_defaults = self.exempt_namespace.is_empty() && !self.no_exempt_namespaces;
        Ok(Options {
            exemptions: Some(Exemptions {
                namespaces: if keeps_defaults {
                    options.endpoint.exempt_by_default()
                } else {
                    self.exempt_namespace
                },
                namespace_selector: self.namespace_selector.unwrap_or_default(),
                object_selector: self.object_selector.unwrap_or_default(),
                match_conditions: self.match_condition.into_iter().collect(),
            }),
            ca_bundle: self
                .ca_bundle
                .map(input::read_one)
                .transpose()?
                .map(|file| file.text)
                .unwrap_or_default(),
            timeout_seconds: self.timeout,
            narrowing: match self.narrowing.as_str() {
                "kyverno" => Narrowing::Kyverno,
                "none" => Narrowing::None,
                _ => Narrowing::Full,
            },
            force_ignore: self.force_ignore,
            labels: self.label.into_iter().collect(),
            annotations: self.annotation.into_iter().collect(),
            policy_names_in_paths: self.policy_names_in_paths,
            platform_selector_keys: self.platform_selector_key,
            ..options
        })
    }
}

/// Compiles files, and names the file in any error.
pub fn compile_sources(
    sources: &[Source],
    options: &Options,
    live: &[Source],
    catalog: &Arc<Catalog>,
) -> anyhow::Result<Compiled> {
    let [texts, live_texts] =
        [sources, live].map(|it| it.iter().map(|source| &source.text).collect::<Vec<_>>());
    Compiler::new(0).compile(&texts, options, &live_texts, catalog).map_err(|error| match error {
        compile::Error::Manifest { index, error } => anyhow!("{}: {error}", sources[index].name),
        compile::Error::Live(LiveError { index, error }) => anyhow!("{}: {error}", live[index].name),
        other => other.into(),
    })
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let options = args.options.into_options()?;
    let sources = input::read(&args.paths)?;
    let live = if args.live.is_empty() { Vec::new() } else { input::read(&args.live)? };
    let compiled = compile_sources(&sources, &options, &live, &args.cluster.catalog()?)?;

    let mut findings = Findings::new(&sources);
    let of_policies =
        compiled.policies.iter().flat_map(|(at, status)| status.diagnostics.iter().map(|it| (Some(*at), it)));
    for (position, diagnostic) in compiled.diagnostics.iter().map(|(at, it)| (*at, it)).chain(of_policies) {
        findings.print_at(
            position.map(|Position { manifest, document }| Origin { source: manifest, document }),
            diagnostic,
        );
    }
    // When the command before this one in a pipe fails, empty configurations would end all enforcement.
    let holds_objects =
        !compiled.policies.is_empty() || sources.iter().any(|it| it.value().map_or(true, |it| !it.is_null()));
    ensure!(holds_objects, "the input is empty; to compile no policies, pass a List without items");

    let texts = Stage::BOTH.map(|stage| compiled.configurations.of(stage));
    if texts.iter().any(|text| text.len() > CLIENT_SIDE_APPLY_BYTES) {
        output::print_note("note: a configuration this large needs `kubectl apply --server-side`");
    }
    let objects = texts.into_iter().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    args.output.output.print_objects(&objects)?;
    Ok(findings.exit_code())
}
