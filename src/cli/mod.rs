//! The command line: thin commands over the library.
//!
//! A command is an `Args`, whose documentation is its help, and a `run`. It reads through [`input`],
//! and prints through [`output`] only once nothing can fail any more. It exits with 0 when clean, with
//! 1 for findings of error severity, and with 2, by returning an error, for a wrong call or unreadable
//! input.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

mod check;
pub mod cluster;
mod compile;
mod default;
mod eval;
mod explain;
mod generate;
mod health;
pub mod input;
pub mod output;
mod resolve;
mod serve;

// The width is fixed, because a narrow terminal would break the examples into separate commands.
#[derive(Parser)]
#[command(version, about, term_width = 110)]
#[command(after_help = "\
Examples:
  policyc compile policies/ | kubectl apply -f -
  policyc resolve Pod/exec deploy
  policyc serve --listen unix:/run/policyc/policyc.sock

Exit status: 0 when clean, 1 for findings of error severity, 2 for a wrong call or unreadable input.")]
enum Command {
    Serve(Box<serve::Args>),
    Compile(Box<compile::Args>),
    Resolve(Box<resolve::Args>),
    Explain(Box<explain::Args>),
    Default(Box<default::Args>),
    Check(Box<check::Args>),
    Generate(Box<generate::Args>),
    Eval(Box<eval::Args>),
    Health(health::Args),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(policyc completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(*args),
        Command::Compile(args) => compile::run(*args),
        Command::Resolve(args) => resolve::run(*args),
        Command::Explain(args) => explain::run(*args),
        Command::Default(args) => default::run(*args),
        Command::Check(args) => check::run(*args),
        Command::Generate(args) => generate::run(*args),
        Command::Eval(args) => eval::run(*args),
        Command::Health(args) => health::run(args),
        Command::Completions { shell } => completions(shell),
    };
    outcome.unwrap_or_else(|error| {
        output::print_error(&format!("{error:#}"));
        ExitCode::from(2)
    })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "policyc", &mut script);
    output::print(&script)?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_formed_and_its_help_has_examples() {
        Command::command().debug_assert();
        for command in Command::command().get_subcommands_mut() {
            assert!(command.render_long_help().to_string().contains("Example"), "{command}");
        }
    }

    #[test]
    fn every_flag_of_the_server_has_an_environment_variable() {
        for flag in Command::command().find_subcommand("serve").unwrap().get_arguments() {
            let expected = format!("POLICYC_{}", flag.get_long().unwrap().replace('-', "_").to_uppercase());
            assert_eq!(flag.get_env().and_then(|name| name.to_str()), Some(expected.as_str()));
        }
    }
}
