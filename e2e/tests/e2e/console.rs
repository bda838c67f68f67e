//! Running `fleetpost` against a hub, for tests of the commands and the page.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use fleetpost_e2e::*;
use tempfile::NamedTempFile;

use crate::site::Twin;
use crate::web::Web;

/// `words` are split at spaces.
pub fn command(kubeconfig: &Path, words: &str) -> Output {
    let mut command = Command::new(fleetpost_binary());
    run(command.args(words.split_whitespace()).arg("--kubeconfig").arg(kubeconfig), "")
}

#[track_caller]
pub fn assert_says(said: &str, phrases: &[&str]) {
    let squeezed = said.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(phrases.iter().all(|phrase| squeezed.contains(phrase)), "expected {phrases:?} in:\n{said}");
}

impl Web<'_> {
    /// Runs a command about the placement.
    pub fn command(&self, words: &str) -> Output {
        let scope = if self.twin == Twin::Namespaced { format!("-n {}", self.namespace) } else { String::new() };
        command(&self.hub.kubeconfig, &format!("{words} {} {scope}", self.namespace))
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.command(&format!("{words} -o json")).succeeded()).unwrap()
    }

    /// The kubeconfig of someone who may only read the placements and envelopes of the namespace.
    pub fn tenant(&self) -> NamedTempFile {
        let (user, rbac) = (unique("tenant"), "rbac.authorization.k8s.io");
        let object = |kind: &str| json!({"apiVersion": format!("{rbac}/v1"), "kind": kind, "metadata": {"name": user}});
        let (mut role, mut binding) = (object("Role"), object("RoleBinding"));
        role["rules"] = json!([{"apiGroups": ["placement.kubernetes-fleet.io"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
        binding["roleRef"] = json!({"apiGroup": rbac, "kind": "Role", "name": user});
        binding["subjects"] = json!([{"kind": "User", "name": user}]);
        self.hub.apply_in(&self.namespace, role);
        self.hub.apply_in(&self.namespace, binding);
        let mut config = yaml(&fs::read_to_string(&self.hub.kubeconfig).unwrap());
        config["users"][0]["user"]["as"] = json!(user);
        config["contexts"][0]["context"]["namespace"] = json!(self.namespace);
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, config.to_string()).unwrap();
        eventually("the tenant's rights", || command(file.path(), "status"), |output| output.success);
        file
    }
}

/// The first of these programs on PATH. Without any the test says that it is skipped, or in CI, fails.
pub fn program(names: &[&str]) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = names.iter().flat_map(|name| env::split_paths(&path).map(move |dir| dir.join(name)));
    let found = candidates.find(|candidate| candidate.is_file());
    if found.is_none() {
        assert!(env::var_os("CI").is_none(), "{} is not on PATH", names[0]);
        // Unlike eprintln, this is not hidden when a test passes.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {} is not on PATH", names[0]);
    }
    found
}
