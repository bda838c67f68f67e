//! A plan for a terminal, and for a comment on a pull request.

use fleetpost_core::plan::{Action, Change, Group};
use fleetpost_core::text::count;

use super::outlook::{Outlook, Plan};
use crate::output::{Tone, harmless};

/// GitHub takes a comment of 65,536 characters.
const COMMENT_BYTES: usize = 60_000;
const NAMES_SHOWN: usize = 10;

/// A line, with the tone that it has on a terminal.
type Line = (Tone, String);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    Objects,
    /// With the diffs of updates.
    Diffs,
    /// With every cluster's name, and new objects in full.
    All,
}

pub fn text(plan: &Plan, detail: Detail) -> String {
    let sections = sections(plan, detail).into_iter().map(|(title, lines)| {
        let lines: String = lines.iter().map(|(tone, line)| format!("  {}\n", tone.paint(line))).collect();
        format!("{}\n{lines}\n", Tone::Strong.paint(title))
    });
    let (tone, summary) = summary(plan);
    sections.collect::<String>() + &tone.paint(summary) + "\n"
}

/// Users' text goes only into fenced blocks, where it cannot become markup or mention anyone.
pub fn markdown(plan: &Plan) -> String {
    let (tone, summary) = summary(plan);
    let opening =
        format!("### Fleetpost plan\n\n{}{summary}\n", if tone == Tone::Bad { "> [!CAUTION]\n> " } else { "" });
    let body = |detail| {
        let lines = sections(plan, detail).into_iter().flat_map(|(title, lines)| {
            [format!("\n# {}\n", harmless(&title))]
                .into_iter()
                .chain(lines.into_iter().map(|(_, line)| harmless(&line) + "\n"))
        });
        lines.collect::<String>()
    };
    let (mut body, mut cut) = match body(Detail::Diffs) {
        full if full.len() <= COMMENT_BYTES => (full, ""),
        _ => (body(Detail::Objects), "\nThe diffs are too long for a comment. `fleetpost plan` prints them.\n"),
    };
    if body.len() > COMMENT_BYTES {
        body.truncate(body[..body.floor_char_boundary(COMMENT_BYTES)].rfind('\n').map_or(0, |end| end + 1));
        cut = "\nThe list is cut short. `fleetpost plan` prints all of it.\n";
    }
    let longest_run = body.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(3.max(longest_run + 1));
    if body.is_empty() { opening } else { format!("{opening}\n{fence}diff{body}{fence}\n{cut}") }
}

fn summary(plan: &Plan) -> Line {
    if plan.hub.is_empty() {
        return (Tone::Plain, "No changes.".into());
    }
    let groups = || plan.placements.iter().flat_map(|outlook| &outlook.groups);
    let total = |action| -> usize {
        groups()
            .map(|group| group.clusters.len() * group.changes.iter().filter(|change| change.action == action).count())
            .sum()
    };
    let [create, update, delete, fail] = [Action::Create, Action::Update, Action::Delete, Action::Fail].map(total);
    let clusters = groups().flat_map(|group| &group.clusters).collect::<std::collections::BTreeSet<_>>().len();
    let held = plan.placements.iter().filter(|outlook| outlook.hold.is_some()).count();
    let mut summary = match clusters {
        0 => "No member changes".to_owned(),
        _ => {
            format!("On {}: {create} to create, {update} to update, {delete} to ", count(clusters, "cluster"))
                + if delete > 0 { "DELETE" } else { "delete" }
        }
    };
    if fail > 0 {
        summary += &format!(", {fail} to fail");
    }
    if held > 0 {
        summary += &format!("; {} on hold", count(held, "placement"));
    }
    (if delete + fail + held > 0 { Tone::Bad } else { Tone::Strong }, summary + ".")
}

fn sections(plan: &Plan, detail: Detail) -> Vec<(String, Vec<Line>)> {
    let hub = ("On the hub".to_owned(), plan.hub.iter().map(heading).collect::<Vec<_>>());
    // Otherwise the summary says so, for all placements.
    let changes_members = plan.placements.iter().any(|outlook| !outlook.groups.is_empty());
    let placements = plan.placements.iter().map(|outlook| {
        let mut lines = placement(outlook, detail);
        if lines.is_empty() && changes_members {
            lines.push((Tone::Plain, "No member changes.".into()));
        }
        (outlook.placement.to_string(), lines)
    });
    [hub].into_iter().chain(placements).filter(|(_, lines)| !lines.is_empty()).collect()
}

fn placement(outlook: &Outlook, detail: Detail) -> Vec<Line> {
    let mut lines = Vec::from_iter(
        outlook.hold.iter().map(|hold| (Tone::Warning, format!("! ON HOLD ({}): {}", hold.reason, hold.message))),
    );
    for (tone, verb, names) in [(Tone::Bad, "- LOSES", &outlook.loses), (Tone::Good, "+ gains", &outlook.gains)] {
        lines.extend((!names.is_empty()).then(|| (tone, format!("{verb} {}", clusters(names, detail)))));
    }
    lines.extend(outlook.notes.iter().map(|note| (Tone::Warning, note.clone())));
    for Group { clusters: names, changes } in &outlook.groups {
        lines.push((Tone::Strong, format!("On {}", clusters(names, detail))));
        for change in changes {
            lines.push(heading(change));
            let is_shown = detail >= if change.action == Action::Create { Detail::All } else { Detail::Diffs };
            lines.extend(change.diff.iter().filter(|_| is_shown).flat_map(|diff| diff.lines()).skip(1).map(diff_line));
        }
    }
    lines
}

fn clusters(names: &[String], detail: Detail) -> String {
    let shown = if detail == Detail::All { names.len() } else { names.len().min(NAMES_SHOWN) };
    let more = Some(format!(" and {} more", names.len() - shown)).filter(|_| shown < names.len()).unwrap_or_default();
    format!("{}: {}{more}", count(names.len(), "cluster"), names[..shown].join(", "))
}

fn heading(Change { action, object, source, note, .. }: &Change) -> Line {
    let (tone, verb) = match action {
        Action::Delete => (Tone::Bad, "- DELETE"),
        Action::Fail => (Tone::Bad, "! FAIL"),
        Action::Keep => (Tone::Plain, "= keep"),
        Action::Update => (Tone::Warning, "~ update"),
        Action::Create => (Tone::Good, "+ create"),
    };
    let source =
        source.as_ref().filter(|_| *action == Action::Fail).map(|source| format!(" in {source}")).unwrap_or_default();
    (tone, format!("{verb} {object}{source}{}", note.as_ref().map(|note| format!(": {note}")).unwrap_or_default()))
}

/// The sign stays in the first column, where a diff's highlighter looks for it.
fn diff_line(line: &str) -> Line {
    match line.split_at_checked(1) {
        Some(("+", rest)) => (Tone::Good, format!("+     {rest}")),
        Some(("-", rest)) => (Tone::Bad, format!("-     {rest}")),
        Some((" ", rest)) => (Tone::Plain, format!("      {rest}")),
        _ => (Tone::Faint, "      ...".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(diff: String, copies: usize) -> Plan {
        let change =
            Change { diff: Some(format!("@@\n{diff}").into()), ..Change::new(Action::Update, Default::default()) };
        let group = Group { clusters: vec!["a".into()], changes: vec![change.clone(); copies] };
        Plan { hub: vec![change], placements: vec![Outlook { groups: vec![group], ..Outlook::default() }] }
    }

    #[test]
    fn a_manifest_cannot_end_its_code_block() {
        let markdown = markdown(&plan("+````\u{1b}\n".into(), 1));
        assert!(markdown.contains("\n`````diff\n") && markdown.ends_with("````\\u{1b}\n`````\n"), "{markdown}");
    }

    #[test]
    fn a_placement_that_changes_no_member_is_said_to_once() {
        for others in [0, 1] {
            let mut plan = plan(String::new(), 1);
            plan.placements.truncate(others);
            plan.placements.push(Outlook::default());
            for said in [text(&plan, Detail::Diffs), markdown(&plan)] {
                assert_eq!(said.matches("No member changes.").count(), 1, "{said}");
            }
        }
    }

    #[test]
    fn a_long_plan_still_fits_a_comment() {
        for (copies, words) in [(100, "diffs are too long"), (10_000, "cut short")] {
            let markdown = markdown(&plan("+é\n".repeat(100), copies));
            assert!(
                markdown.len() < 65_536
                    && markdown.contains(words)
                    && markdown.contains(&format!("{copies} to update"))
            );
        }
    }
}
