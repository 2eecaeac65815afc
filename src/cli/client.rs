//! The commands that call a running gateway, over REST.

mod consume;
mod failure;
mod group;
mod letters;
mod produce;
mod remote;
mod show;
mod standalone;
mod stop;
mod topic;

use std::process::ExitCode;

use clap::{Args, Subcommand};

use self::failure::{Exit, Failure};
use self::remote::Remote;

#[derive(Subcommand)]
pub enum Command {
    /// Write each line of a file, or of standard input, as a record
    Produce(Call<produce::Produce>),
    /// Print records, from a topic or through a consumer group
    Consume(Call<consume::Consume>),
    /// List, describe and create topics
    Topic(Call<topic::Topic>),
    /// Look at consumer groups, and steer them
    Group(Call<group::Group>),
}

#[derive(Args)]
#[command(after_help = failure::HELP)]
pub struct Call<T: Args> {
    #[command(flatten)]
    command: T,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    remote: remote::Options,
}

impl<T: Args> Call<T> {
    fn run(self, command: impl AsyncFnOnce(T, Remote, bool) -> Result<(), Failure>) -> Result<(), Failure> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::other)?;
        let outcome = runtime.block_on(command(self.command, Remote::new(self.remote)?, self.json));
        // A read of standard input, or a write to a full pipe, may never return.
        runtime.shutdown_background();
        outcome
    }
}

pub fn run(command: Command) -> ExitCode {
    let outcome = match command {
        Command::Produce(call) => call.run(produce::run),
        Command::Consume(call) => call.run(consume::run),
        Command::Topic(call) => call.run(topic::run),
        Command::Group(call) => call.run(group::run),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

/// Prints the script that completes `program`'s commands in `shell`.
pub fn completions(shell: clap_complete::Shell, mut program: clap::Command) -> ExitCode {
    let (mut script, name) = (Vec::new(), program.get_name().to_owned());
    clap_complete::generate(shell, &mut program, name, &mut script);
    show::print(script).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

/// A tab is hard to type in a shell, so `\t` stands for one.
fn separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("a separator cannot be empty") } else { Ok(text.replace(r"\t", "\t")) }
}
