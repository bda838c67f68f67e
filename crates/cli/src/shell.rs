//! Completions, and the names under which kubectl runs a plugin.

use std::path::Path;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

/// The name of the file, or of the link, that was run.
fn is_run_as(name: &str) -> bool {
    std::env::args_os().next().is_some_and(|program| Path::new(&program).file_stem() == Some(name.as_ref()))
}

/// Makes help and usage errors say `kubectl fleet` if that is what was typed.
pub fn named(command: Command) -> Command {
    if is_run_as("kubectl-fleet") { command.bin_name("kubectl fleet") } else { command }
}

pub fn script(args: &Args, mut command: Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "fleetpost", &mut script);
    output::print(&String::from_utf8(script)?)
}

/// Answers kubectl's own completion, if that is what runs us: it passes the words so far, the last one unfinished.
pub fn complete_for_kubectl(command: &mut Command) -> Option<Result<()>> {
    if !is_run_as("kubectl_complete-fleet") {
        return None;
    }
    command.build();
    let words: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let (unfinished, before) = words.split_last().map_or(("", &[][..]), |(last, before)| (last.as_str(), before));
    let command = before.iter().fold(&*command, |command, word| command.find_subcommand(word).unwrap_or(command));
    let flags = || command.get_arguments().filter(|flag| !flag.is_hide_set());
    let long = |flag: &clap::Arg| flag.get_long().map(|name| format!("--{name}"));
    let awaiting = flags().filter(|flag| flag.get_action().takes_values()).find(|flag| {
        [long(flag), flag.get_short().map(|letter| format!("-{letter}"))]
            .iter()
            .flatten()
            .any(|name| before.last() == Some(name))
    });
    let mut offers: Vec<String> = match awaiting {
        Some(flag) => flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect(),
        None if unfinished.starts_with('-') => flags().filter_map(long).collect(),
        None => {
            command.get_subcommands().filter(|sub| !sub.is_hide_set()).map(|sub| sub.get_name().to_owned()).collect()
        }
    };
    // 4 tells the shell not to offer files.
    let directive = if offers.is_empty() { ":0" } else { ":4" };
    offers.retain(|offer| offer.starts_with(unfinished));
    offers.push(format!("{directive}\n"));
    Some(output::print(&offers.join("\n")))
}
