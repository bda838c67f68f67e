//! What commands print, and how they end.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

/// How a command ends. The codes are those of `kubectl diff`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    /// The command worked and its answer is no: there are faults or differences, or something is not ready.
    Negative = 1,
    /// The command could not do its work.
    Error = 2,
}

impl Exit {
    pub fn success_if(good: bool) -> Self {
        if good { Self::Success } else { Self::Negative }
    }
}

/// Reports a command's error, if it had one, and gives the process's exit code.
pub fn finish(result: Result<Exit>) -> ExitCode {
    let exit = result.unwrap_or_else(|error| {
        remark(Tone::Bad, "error", describe(&error));
        Exit::Error
    });
    ExitCode::from(exit as u8)
}

/// The chain of causes, less those that a library has already repeated in its own message.
fn describe(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain() {
        let refusal = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => Some(status.message.clone()),
            _ => None,
        };
        let part = refusal.clone().unwrap_or_else(|| cause.to_string());
        if !text.contains(&part) {
            text = if text.is_empty() { part } else { format!("{text}: {part}") };
        }
        if refusal.is_some() {
            break;
        }
    }
    text
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Yaml,
    Wide,
}

#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct Output {
    /// Print JSON or YAML for scripts, or more detail for people
    #[arg(short = 'o', long = "output", value_name = "FORMAT", help_heading = None)]
    pub format: Option<Format>,
}

impl Output {
    /// Prints `data` as JSON or YAML if either was asked for, and else what `text` makes; it is told whether to be wide.
    pub fn print(self, data: &impl Serialize, text: impl FnOnce(bool) -> String) -> Result<()> {
        print(&self.render(data, text)?)
    }

    pub fn render(self, data: &impl Serialize, text: impl FnOnce(bool) -> String) -> Result<String> {
        Ok(match self.format {
            Some(Format::Json) => serde_json::to_string_pretty(data)? + "\n",
            Some(Format::Yaml) => serde_saphyr::to_string(data)?,
            format => text(format == Some(Format::Wide)),
        })
    }
}

/// Writes to standard output. Once the reader has gone the process ends quietly, with the code that SIGPIPE gives.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(141),
        result => Ok(result?),
    }
}

/// Writes `label: message` to standard error.
pub fn remark(tone: Tone, label: &str, message: impl Display) {
    let lines: Vec<String> = message.to_string().lines().map(harmless).collect();
    let style = tone.style();
    // There is nowhere left to report a failure to write here.
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", lines.join("\n  "));
}

/// Users' text on one line, with whatever a terminal would obey spelled out as an escape.
pub fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Warning,
    Bad,
    Faint,
    Strong,
}

impl Tone {
    /// `text` made harmless, and coloured if standard output is a terminal and NO_COLOR is not set.
    pub fn paint(self, text: impl Display) -> String {
        let coloured = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
        let style = if coloured { self.style() } else { Style::new() };
        format!("{style}{}{style:#}", harmless(&text.to_string()))
    }

    pub fn cell(self, text: impl Display) -> Cell {
        Cell { text: harmless(&text.to_string()), tone: self }
    }

    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
            Self::Faint => Style::new().dimmed(),
            Self::Strong => Style::new().bold(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cell {
    text: String,
    tone: Tone,
}

impl<T: Display> From<T> for Cell {
    fn from(text: T) -> Self {
        Tone::Plain.cell(text)
    }
}

/// Padded columns without borders, as kubectl prints them.
#[derive(Debug, Default)]
pub struct Table {
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(headings: impl IntoIterator<Item = impl Into<Cell>>) -> Self {
        let mut table = Self::default();
        table.row(headings);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        self.rows.push(cells.into_iter().map(Into::into).collect());
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let width =
            |column| self.rows.iter().filter_map(|row| row.get(column)).map(|cell: &Cell| cell.text.width()).max();
        let widths: Vec<usize> = (0..columns).filter_map(width).collect();
        for row in &self.rows {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths) {
                line += &cell.tone.paint(&cell.text);
                line += &" ".repeat(width - cell.text.width() + 3);
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(harmless("é\u{1b}[2J\r\n\u{202e}"), r"é\u{1b}[2J\r\n\u{202e}");
    }

    #[test]
    fn columns_line_up_by_their_width_on_screen() {
        let mut table = Table::new(["NAME", "STATE"]);
        table.row(["東京東京", "ready"]);
        table.row(["a\nb", ""]);
        assert_eq!(table.to_string(), "NAME       STATE\n東京東京   ready\na\\nb\n");
    }
}
