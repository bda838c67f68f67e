//! Text for status messages, which must stay small.

use std::fmt::Display;

/// `text`, cut to at most `bytes` bytes with an ellipsis.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(bytes.saturating_sub(3))])
}

/// "a, b, c and 4 more".
pub fn list(names: impl IntoIterator<Item = impl Display>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(5).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// "1 cluster", "2 clusters".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clips_between_characters() {
        for (text, bytes, clipped) in [("short", 5, "short"), ("longer", 5, "lo..."), ("ééééé", 6, "é...")] {
            assert_eq!(clip(text, bytes), clipped);
        }
    }

    #[test]
    fn lists_a_few() {
        assert_eq!(list(1..=2), "1, 2");
        assert_eq!(list(1..=9), "1, 2, 3, 4, 5 and 4 more");
    }
}
