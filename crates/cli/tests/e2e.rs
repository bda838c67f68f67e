//! The binary's behaviour where no cluster is needed.
//!
//! This target shares its name with the end-to-end tests, so that selecting those also makes cargo build the binary.

use std::fs;
use std::process::Command;

const FLEETPOST: &str = env!("CARGO_BIN_EXE_fleetpost");

#[test]
fn stopping_a_sandbox_that_is_not_there_touches_nothing() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("hub.kubeconfig"), "mine").unwrap();
    let output = Command::new(FLEETPOST).args(["sandbox", "down", "--dir"]).arg(dir.path()).output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stdout).starts_with("No sandbox is running"));
    assert_eq!(fs::read_to_string(dir.path().join("hub.kubeconfig")).unwrap(), "mine");
}

#[test]
fn a_sandbox_does_not_overwrite_someone_elses_files() {
    for name in ["hub.kubeconfig", "member-2.kubeconfig", "logs", "state"] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(name), "mine").unwrap();
        let output = Command::new(FLEETPOST).args(["sandbox", "up", "--dir"]).arg(dir.path()).output().unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("{name} is in the way")));
        assert_eq!(fs::read_to_string(dir.path().join(name)).unwrap(), "mine");
    }
}
