//! Running commands as a user would.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use crate::must;

#[derive(Debug)]
pub struct Output {
    pub success: bool,
    /// Absent if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert!(self.success, "the command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The complaint of a command that must have failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert!(!self.success, "the command succeeded:\n{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

/// The root of the checkout, where commands run.
pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// The binary in the target folder that holds this test.
pub fn fleetpost_binary() -> PathBuf {
    let test = must("find the test binary", env::current_exe());
    let binary = test.ancestors().skip(1).map(|dir| dir.join("fleetpost")).find(|binary| binary.is_file());
    binary.unwrap_or_else(|| panic!("the fleetpost binary is not built: use `cargo test --workspace`"))
}

/// Runs `fleetpost` to its end.
#[track_caller]
pub fn fleetpost(args: &[&str]) -> Output {
    run(Command::new(fleetpost_binary()).args(args), "")
}

/// Runs any command to its end, from the root of the checkout.
#[track_caller]
pub fn run(command: &mut Command, input: &str) -> Output {
    command.current_dir(repository()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = must("start the command", command.spawn());
    let stdin = child.stdin.take();
    let output = thread::scope(|scope| {
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        child.wait_with_output()
    });
    let output = must("run the command", output);
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output {
        success: output.status.success(),
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}
