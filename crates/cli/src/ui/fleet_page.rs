//! The page of all placements and clusters.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::address::Address;
use super::parts::{badge, notes, paged, table};
use crate::fleet::{Member, Overview, State, Summary};

const ROWS: usize = 50;

pub fn render(overview: &Overview, address: &Address) -> Markup {
    let search = address.search.as_deref().unwrap_or_default().trim().to_lowercase();
    let placements: Vec<_> = overview.placements.iter().filter(|one| one.name.to_string().contains(&search)).collect();
    let members: Vec<_> = overview.members.iter().filter(|one| one.name.contains(&search)).collect();
    let (placement_rows, more_placements) = paged("placements", &placements, ROWS, address);
    let (member_rows, more_members) = paged("clusters", &members, ROWS, address);
    html! {
        h1 { "Fleet" }
        (notes(&overview.notes))
        h2 #placements { "Placements" (tally(placements.iter().map(|one| (one.state(), phase(one))))) }
        @if placements.is_empty() { p.faint { "None" } } @else {
            (table(&["Placement", "State", "Revision", "Available", "Message"], html! {
                @for summary in placement_rows { (placement(summary)) }
            }))
        }
        (more_placements)
        h2 #clusters { "Clusters" (tally(members.iter().map(|one| (one.state, one.health.to_owned())))) }
        @if members.is_empty() { p.faint { "None" } } @else {
            (table(&["Cluster", "State", "Kubernetes", "Nodes", "Taints", "Orphans", "Message"], html! {
                @for one in member_rows { (member(one)) }
            }))
        }
        (more_members)
    }
}

fn phase(summary: &Summary) -> String {
    format!("{:?}", summary.verdict.phase)
}

fn tally(states: impl Iterator<Item = (State, String)>) -> Markup {
    let mut counts = BTreeMap::<_, usize>::new();
    states.for_each(|state| *counts.entry(state).or_default() += 1);
    html! { @for ((state, word), count) in counts { " " (badge(state, format!("{count} {word}"))) } }
}

fn placement(summary: &Summary) -> Markup {
    let (available, picked) = (summary.available(), summary.clusters.picked);
    html! {
        tr {
            th.whole scope="row" { a href=(Address::of(&summary.name).link()) { (summary.name) } }
            td { (badge(summary.state(), phase(summary))) @if summary.suspended { " suspended" } }
            td {
                @if let Some(revision) = summary.revision { (revision) }
                @if summary.pinned_revision.is_some() { " pinned" }
            }
            td.whole {
                progress value=(available) max=(picked.max(1)) aria-hidden="true" {}
                " " (available) "/" (picked)
            }
            td.text { (summary.verdict.message) }
        }
    }
}

fn member(member: &Member) -> Markup {
    html! {
        tr {
            th.whole scope="row" { (member.name) }
            td { (badge(member.state, member.health)) }
            td { (member.kubernetes_version) }
            td { (member.nodes) }
            td { (member.taints.join(", ")) }
            td { (member.orphans) }
            td.text { (member.message) }
        }
    }
}
