//! What the hub admits. Each check returns its faults, worded for the object's author.

mod overrides;
mod placements;
mod policy;

use std::fmt::Display;

pub use self::overrides::override_spec;
pub use self::placements::placement;

/// Collects faults, each under the path of its field.
#[derive(Default)]
struct Faults(Vec<String>);

impl Faults {
    fn add(&mut self, path: impl Display, message: impl Display) {
        self.0.push(format!("{path}: {message}"));
    }

    fn refuse_if(&mut self, wrong: bool, path: impl Display, message: impl Display) {
        if wrong {
            self.add(path, message);
        }
    }

    fn check(&mut self, path: impl Display, result: Result<(), String>) {
        if let Err(message) = result {
            self.add(path, message);
        }
    }
}

/// Whether the element at `index` equals an earlier one.
fn repeats<T: PartialEq>(list: &[T], index: usize) -> bool {
    list[..index].contains(&list[index])
}
