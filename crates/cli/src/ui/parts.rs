//! What both pages are made of.

use maud::{DOCTYPE, Markup, html};

use super::address::Address;
use crate::fleet::State;

pub fn frame(hub: &str, address: &Address, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { @if let Some(placement) = &address.placement { (placement) " · " } "Fleetpost" }
                link rel="stylesheet" href="style.css";
                script src="live.js" defer {}
            }
            body {
                header {
                    a.brand href="./" { "Fleetpost" }
                    span.faint { (hub) }
                    form role="search" {
                        input type="search" name="search" value=[&address.search]
                            aria-label="Find a placement or cluster" placeholder="Find a placement or cluster";
                    }
                    label { input #live type="checkbox" checked; " Live" }
                }
                p #lost .problem role="alert" hidden { "The connection to fleetpost ui is lost. What follows is out of date." }
                main { (content) }
            }
        }
    }
}

/// A shape for each state, so that none is told by colour alone.
pub fn sign(state: State) -> &'static str {
    match state {
        State::Failed => "✕",
        State::Differs => "≠",
        State::Silent => "∅",
        State::Progressing => "▸",
        State::Unknown => "?",
        State::Waiting => "…",
        State::Available => "✓",
        State::Matches => "=",
        State::Absent => "–",
    }
}

pub fn badge(state: State, words: impl std::fmt::Display) -> Markup {
    html! { span.badge.(state) { span aria-hidden="true" { (sign(state)) " " } (words) } }
}

pub fn notes(notes: &[String]) -> Markup {
    html! { @for note in notes { p.note { (note) } } }
}

/// The rows of a long list that the address asks for, and links to the others.
pub fn paged<'a, T>(list: &str, all: &'a [T], size: usize, address: &Address) -> (&'a [T], Markup) {
    let start = address.offsets.get(list).copied().filter(|start| *start < all.len()).unwrap_or_default();
    let end = (start + size).min(all.len());
    let from = |offset| {
        let mut address = address.clone();
        address.offsets.insert(list.to_owned(), offset);
        format!("{}#{list}", address.link())
    };
    let links = html! {
        @if end - start < all.len() {
            nav aria-label={ "More " (list) } {
                span.faint { (start + 1) " to " (end) " of " (all.len()) " " (list) }
                @if start > 0 { a href=(from(start.saturating_sub(size))) { "Previous" } }
                @if end < all.len() { a href=(from(end)) { "Next" } }
            }
        }
    };
    (&all[start..end], links)
}

pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! { table { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } } }
}
