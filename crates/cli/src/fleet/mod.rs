//! The fleet as the commands and the page show it.
//!
//! Health is never judged here. Verdicts are the hub's, and each key's state comes from the hub's own fold.

mod causes;
mod grid;
mod overview;
mod picks;
mod placement;
mod reader;
pub mod refusal;
mod reported;
mod stages;
#[cfg(test)]
mod tests;

pub use causes::Cause;
pub use grid::{Column, Grid, Key, State};
pub use overview::{Member, Overview};
pub use picks::PickGroup;
pub use placement::{Detail, Summary, seats};
pub use reader::{Query, Reader};
pub use stages::Rollout;
