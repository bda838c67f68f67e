//! Waiting for what should happen, and watching for what should not.

use std::cell::RefCell;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::fleetpost_binary;

thread_local! {
    /// The log folder of the fleet that this test last asked for.
    static LOGS: RefCell<Option<PathBuf>> = const { RefCell::new(None) };
}

pub(crate) fn show_logs_on_failure(folder: &Path) {
    LOGS.set(Some(folder.to_owned()));
}

/// `E2E_TIMEOUT`, in seconds, shortens the wait while a test is being written.
fn timeout() -> Duration {
    Duration::from_secs(env::var("E2E_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok()).unwrap_or(120))
}

/// Polls `observe` until `holds` accepts its value, and returns that value.
#[track_caller]
pub fn eventually<T: Debug>(what: &str, mut observe: impl FnMut() -> T, holds: impl Fn(&T) -> bool) -> T {
    poll(what, || {
        let value = observe();
        if holds(&value) { Ok(value) } else { Err(format!("{value:?}")) }
    })
}

/// Polls until `attempt` succeeds. Its error describes what it saw instead.
#[track_caller]
pub(crate) fn poll<T>(what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(seen) if start.elapsed() > timeout() => fail(&format!("gave up waiting for {what}"), &seen),
            Err(_) => thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(25), Duration::from_millis(400))),
        }
    }
}

/// Checks that `holds` accepts every value of `observe` from now until `seconds` have passed.
#[track_caller]
pub fn stays<T: Debug>(what: &str, seconds: u64, mut observe: impl FnMut() -> T, holds: impl Fn(&T) -> bool) {
    let start = Instant::now();
    loop {
        let last = start.elapsed() >= Duration::from_secs(seconds);
        let value = observe();
        if !holds(&value) {
            fail(&format!("stopped being true: {what}"), &format!("{value:?}"));
        }
        if last {
            return;
        }
        thread::sleep(Duration::from_millis(200));
    }
}

#[track_caller]
fn fail(complaint: &str, seen: &str) -> ! {
    let logs = LOGS.with_borrow(|folder| folder.as_deref().map(keep_logs)).unwrap_or_default();
    panic!("{complaint}\nlast seen: {}\n{logs}", shorten(seen, 8000));
}

/// Copies a fleet's logs to where they outlast it, and returns the ends of Fleetpost's own.
fn keep_logs(folder: &Path) -> String {
    let test = thread::current().name().unwrap_or("test").replace("::", "-");
    let kept = fleetpost_binary().with_file_name("e2e-logs").join(test);
    let _ = fs::create_dir_all(&kept);
    let mut names: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.file_name()).collect();
    names.sort();
    let mut report = String::new();
    for name in names.iter().filter_map(|name| name.to_str()) {
        let _ = fs::copy(folder.join(name), kept.join(name));
        if !name.contains("-kube-") && !name.contains("-etcd") {
            let log = fs::read_to_string(kept.join(name)).unwrap_or_default();
            let tail: Vec<&str> = log.lines().rev().take(10).map(|line| shorten(line, 500)).collect();
            report += &format!("--- {name}\n");
            report.extend(tail.into_iter().rev().flat_map(|line| [line, "\n"]));
        }
    }
    format!("{report}--- whole logs: {}", kept.display())
}

fn shorten(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
