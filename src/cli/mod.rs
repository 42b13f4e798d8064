//! The command line: thin commands over the library.

use std::process::ExitCode;

use clap::Parser;

mod check;
mod compile;
mod default;
mod eval;
mod explain;
mod generate;
mod health;
mod resolve;
mod serve;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    Serve(serve::Args),
    Compile(compile::Args),
    Resolve(resolve::Args),
    Explain(explain::Args),
    Default(default::Args),
    Check(check::Args),
    Generate(generate::Args),
    Eval(eval::Args),
    Health(health::Args),
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Compile(args) => compile::run(args),
        Command::Resolve(args) => resolve::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Default(args) => default::run(args),
        Command::Check(args) => check::run(args),
        Command::Generate(args) => generate::run(args),
        Command::Eval(args) => eval::run(args),
        Command::Health(args) => health::run(args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
