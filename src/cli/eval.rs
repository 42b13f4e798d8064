//! `policyc eval`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::input;
use super::output::{self, OutputArgs};
use crate::cluster::reads::SystemWorld;
use crate::expr::{cel, jmespath};
use crate::manifest::MAX_DEPTH;

/// Evaluate a JMESPath or CEL expression as a policy would
///
/// Exits 1 if the expression is wrong, or fails on this data.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  policyc eval --jmespath 'spec.containers[].image' pod.yaml
  policyc eval --cel 'object.spec.containers.map(c, c.image)' --as object pod.yaml
  kubectl get ns shop -o json | policyc eval --jmespath 'request.object.metadata.name' --as request.object -
  policyc eval --cel \"quantity('1Gi').isGreaterThan(quantity('1G'))\"")]
pub struct Args {
    #[command(flatten)]
    expression: Expression,
    /// One JSON or YAML value to query; for CEL, an object whose keys are the variables; - is standard input
    #[arg(value_name = "DATA")]
    data: Option<PathBuf>,
    /// Put the data under this dotted name first, such as object or request.object
    #[arg(long = "as", value_name = "NAME", requires = "data")]
    name: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Expression {
    /// An expression in Kyverno's dialect of JMESPath
    #[arg(long, value_name = "EXPRESSION", allow_hyphen_values = true)]
    jmespath: Option<String>,
    /// A CEL expression, with the Kubernetes and Kyverno libraries
    #[arg(long, value_name = "EXPRESSION", allow_hyphen_values = true)]
    cel: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut data = args.data.map(|path| input::read_one(path)?.value()).transpose()?.unwrap_or_default();
    let keys: Vec<_> = args.name.iter().flat_map(|name| name.rsplit('.')).collect();
    ensure!(
        keys.len() <= MAX_DEPTH && !keys.contains(&""),
        "--as needs a name such as object or request.object"
    );
    for key in keys {
        data = Value::from_iter([(key, data)]);
    }
    let world = SystemWorld::default();
    let value = match args.expression.cel {
        Some(text) => cel::evaluate(&text, &data, &world).map_err(|error| error.message),
        None => jmespath::compile(&args.expression.jmespath.context("give --jmespath or --cel")?)
            .and_then(|query| query.search(&data, &world))
            .map_err(|error| error.message),
    };
    match &value {
        Ok(value) => args.output.output.print(value)?,
        Err(message) => output::print_error(message),
    }
    Ok(output::exit_code(value.is_err()))
}
