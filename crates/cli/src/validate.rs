//! `fleetpost validate`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use fleetpost_core::text::count;
use fleetpost_core::validate::{Finding, Severity, validate};
use fleetpost_core::yaml::{Document, YamlError};

use crate::connection::Connection;
use crate::dry_run::{Answer, DryRun, FieldManager};
use crate::input;
use crate::output::{Exit, Output, Tone};

#[derive(clap::Args)]
pub struct Args {
    /// Files or folders of hub objects, or - for standard input
    #[arg(required_unless_present = "filename", value_name = "FILE|DIR|-")]
    paths: Vec<PathBuf>,
    /// The same, as kubectl spells it
    #[arg(short, long, value_name = "FILE|DIR|-")]
    filename: Vec<PathBuf>,
    /// Also send each object to the hub as a dry run
    #[arg(long)]
    server: bool,
    #[command(flatten)]
    manager: FieldManager,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: &Args) -> Result<Exit> {
    let (mut documents, mut findings) = (Vec::new(), Vec::new());
    for (file, parsed) in input::files(&[&args.paths[..], &args.filename].concat())? {
        match parsed {
            Ok(parsed) => documents.extend(parsed),
            Err(YamlError { line, message }) => {
                findings.push(Finding {
                    file,
                    line,
                    severity: Severity::Error,
                    object: String::new(),
                    key: None,
                    message,
                });
            }
        }
    }
    ensure!(!documents.is_empty() || !findings.is_empty(), "the input has no object");
    let mut offline = validate(&documents, args.connection.namespace.as_deref().unwrap_or("default"));
    if args.server {
        ask_hub(args, &documents, &mut offline)?;
    }
    findings.extend(offline.into_iter().flatten());
    findings.sort();

    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    args.output.print(&findings, |_| {
        let tone = |finding: &Finding| if finding.severity == Severity::Error { Tone::Bad } else { Tone::Warning };
        let lines: String = findings.iter().map(|finding| tone(finding).paint(finding) + "\n").collect();
        let [objects, errors, warnings] =
            [(documents.len(), "object"), (errors, "error"), (findings.len() - errors, "warning")]
                .map(|(number, noun)| count(number, noun));
        format!("{lines}{objects}, {errors}, {warnings}\n")
    })?;
    Ok(Exit::success_if(errors == 0))
}

/// The hub knows more kinds than the input, so for a sound object its answer replaces our warnings.
#[tokio::main(flavor = "current_thread")]
async fn ask_hub(args: &Args, documents: &[Document], findings: &mut [Vec<Finding>]) -> Result<()> {
    let dry_run = DryRun::new(args.connection.client().await?, documents, &args.manager);
    let is_sound = |findings: &[Finding]| findings.iter().all(|finding| finding.severity != Severity::Error);
    for (document, findings) in documents.iter().zip(findings).filter(|(_, findings)| is_sound(findings)) {
        let finding = |severity, message: String| {
            let keyed = message.split_once("key \"").and_then(|(_, rest)| rest.split_once("\": "));
            let (key, rest) = keyed.unzip();
            Finding::new(document, severity, key, rest.unwrap_or(&message).to_owned())
        };
        match dry_run.apply(document).await?.answer {
            Answer::Accepted { warnings, .. } => {
                *findings = warnings.into_iter().map(|warning| finding(Severity::Warning, warning)).collect();
            }
            Answer::Refused(message) => findings.push(finding(Severity::Error, message)),
            Answer::Premature(why) => findings.push(finding(Severity::Warning, format!("it had no dry run: {why}"))),
        }
    }
    Ok(())
}
