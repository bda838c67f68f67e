//! The page of one placement: its stages, its keys by clusters, and what is wrong.

use std::collections::BTreeSet;

use fleetpost_core::text;
use maud::{Markup, html};

use super::address::Address;
use super::parts::{badge, notes, paged, sign, table};
use crate::fleet::{Cause, Column, Detail, Grid, PickGroup, Rollout};

const COLUMNS: usize = 40;
const ROWS: usize = 100;
const CAUSES: usize = 20;
/// More names than this are folded away.
const NAMES: usize = 12;

pub fn render(detail: &Detail, picks: &[PickGroup], address: &Address) -> Markup {
    let Detail { summary, grid, .. } = detail;
    let (key, cluster) = (address.key.as_deref(), address.cluster.as_deref());
    let is_known = key.is_none_or(|key| grid.keys.iter().any(|known| known.name == key));
    let causes = if is_known { grid.causes(key, cluster) } else { Vec::new() };
    let (causes, more_causes) = paged("causes", &causes, CAUSES, address);
    let (picks, more_picks) = paged("picks", picks, CAUSES, address);
    html! {
        p.kind { (summary.kind) }
        h1 { (summary.name) " " (badge(summary.state(), format!("{:?}", summary.verdict.phase))) }
        p.text { (summary.verdict.message) }
        p.faint { (summary.progress()) }
        (notes(&detail.notes))
        @if let Some(run) = &detail.run { (stages(run)) }
        @if !grid.keys.is_empty() { (heat_map(grid, address)) }

        h2 #causes {
            "Causes"
            @if let Some(key) = key { " for " code { (key) } }
            @if let Some(cluster) = cluster { " on " (cluster) }
        }
        @if key.or(cluster).is_some() { p { a href=(address.narrowed(None, None).link()) { "Show all keys and clusters" } } }
        @if causes.is_empty() { p.faint { @if is_known { "No key reports trouble." } @else { "There is no such key." } } }
        @for one in causes { (cause(one, address)) }
        (more_causes)

        h2 #picks { "Picks" }
        @for PickGroup { why, clusters } in picks { article { p.text { (why) } (cluster_links(why, clusters, None, address)) } }
        (more_picks)
    }
}

fn stages(run: &Rollout) -> Markup {
    html! {
        h2 { "Stages" small.faint { " run " (run.name) @if let Some(revision) = run.revision { ", revision " (revision) } } }
        @if run.stages.is_empty() { p.text { (run.message) } }
        ol.stages {
            @for stage in &run.stages {
                li {
                    strong { (stage.name) } " " (badge(stage.state, stage.progress))
                    p { (stage.available) " of " (text::count(stage.clusters, "cluster")) " available" }
                    p.faint.text { (stage.message) }
                }
            }
        }
    }
}

fn heat_map(grid: &Grid, address: &Address) -> Markup {
    let groups = grid.groups(COLUMNS);
    let (groups, more_groups) = paged("columns", &groups, COLUMNS, address);
    let (keys, more_keys) = paged("keys", &grid.keys, ROWS, address);
    let to_causes = |key, cluster| format!("{}#causes", address.narrowed(key, cluster).link());
    let shown: BTreeSet<_> =
        keys.iter().flat_map(|key| groups.iter().map(|group| group[0].cell(&key.name).state)).collect();
    html! {
        h2 #keys { "Keys by clusters" @for state in shown { " " (badge(state, state)) } }
        @if grid.columns.len() > COLUMNS { p.faint { "Clusters on which every key is alike share a column." } }
        table #columns .heat.crowded[groups.len() > 8] {
            thead { tr {
                th scope="col" { "Key" }
                th scope="col" { "Available" }
                @for group in groups {
                    th.cluster scope="col" { a href=(to_causes(None, Some(&group[0].name))) { (Column::heading(group)) } }
                }
            } }
            tbody { @for key in keys { tr {
                th scope="row" title=(key.resource) { a href=(to_causes(Some(&key.name), None)) { (key.name) } }
                td { (key.available) "/" (key.clusters) }
                @for group in groups {
                    @let cell = group[0].cell(&key.name);
                    td.cell.(cell.state) title={ (Column::heading(group)) ": " (cell.state) " " (cell.reason) } {
                        span role="img" aria-label=(cell.state) { (sign(cell.state)) }
                    }
                }
            } } }
        }
        (more_keys)
        (more_groups)
    }
}

fn cause(cause: &Cause, address: &Address) -> Markup {
    let Cause { key, cell, clusters, .. } = cause;
    let id = format!("{key:?} {} {}", cell.reason, clusters[0]);
    html! {
        article {
            h3 { (badge(cell.state, cell.state)) " " @if let Some(key) = key { code { (key) } } @else { "Whole cluster" } }
            p.text { (cause.words()) }
            @if !cell.differences.is_empty() {
                (table(&["Field", "On the hub", "On the cluster"], html! {
                    @for field in &cell.differences { tr {
                        td.text { code { (field.path) } }
                        @for value in [&field.value_in_hub, &field.value_in_member] {
                            td.text { @if let Some(value) = value { code { (value) } } @else { span.faint { "nothing" } } }
                        }
                    } }
                }))
            }
            (cluster_links(&id, clusters, key.as_deref(), address))
        }
    }
}

/// `id` lets the list stay open when the page is renewed.
fn cluster_links(id: &str, clusters: &[String], key: Option<&str>, address: &Address) -> Markup {
    let links = html! {
        p.names { @for name in clusters { a href={ (address.narrowed(key, Some(name)).link()) "#causes" } { (name) } " " } }
    };
    html! {
        @if clusters.len() <= NAMES { (links) } @else {
            details data-id=(id) { summary data-id=(id) { (text::count(clusters.len(), "cluster")) } (links) }
        }
    }
}
