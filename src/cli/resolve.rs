//! `policyc resolve`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::cluster::ClusterArgs;
use super::input;
use super::output::{self, OutputArgs};
use crate::catalog::{Catalog, Resolution, crd};
use crate::diagnostic::{Diagnostic, ObjectRef};

/// Resolve kinds to resources, and resources to kinds
///
/// A name is read as a policy's kind and, failing that, as kubectl would read it. Exits 1 if a name
/// resolves to nothing.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  policyc resolve Pod/exec 'apps/*/*' '*/scale'
  policyc resolve deploy ingresses.v1.networking.k8s.io -o json
  policyc resolve Certificate --kubeconfig ~/.kube/config
  policyc resolve Widget --crds config/crd")]
pub struct Args {
    /// Such as Pod, apps/v1/Deployment, Pod/exec, deploy or deployments.v1.apps
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// Count the CustomResourceDefinitions in this file or folder as installed; - is standard input
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut crds = Vec::new();
    if !args.crds.is_empty() {
        for source in input::read(&args.crds)? {
            for definition in source.values()?.into_iter().filter(is_crd) {
                crds.push(crd::Definition::read(&definition).with_context(|| source.name.clone())?);
            }
        }
        ensure!(!crds.is_empty(), "--crds holds no CustomResourceDefinition");
    }
    let catalog = args.cluster.catalog()?.with_definitions(&crds);
    let resolutions: Vec<_> = args.names.iter().map(|name| resolve(&catalog, name)).collect();
    args.output.output.print(&resolutions)?;
    Ok(output::report(&[], resolutions.iter().flat_map(|resolution| &resolution.diagnostics)))
}

fn is_crd(object: &Value) -> bool {
    let ObjectRef { api_version, kind, .. } = ObjectRef::of(object);
    crd::is_crd(&api_version, &kind)
}

fn resolve<'a>(catalog: &'a Catalog, name: &'a str) -> Resolution<'a> {
    let as_kind = catalog.kind_resolution(name);
    if !as_kind.resources.is_empty() {
        return as_kind;
    }
    let mut as_resource = catalog.resource_resolution(name);
    let looks_like_kind = name.contains(|c: char| c.is_uppercase() || c == '*');
    match as_resource.resources.first() {
        None if looks_like_kind => return as_kind,
        // Someone who is checking a policy's `Configmap` must not conclude that it works there.
        Some(first) if looks_like_kind => as_resource.diagnostics.push(Diagnostic::warning(
            "kubectl-spelling",
            format!("only kubectl takes {name:?}; in a policy, write {}", first.selector()),
        )),
        _ => {}
    }
    as_resource
}
