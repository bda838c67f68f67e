//! `fleetpost pack` on a bundle shaped like a large operator's: mostly deeply nested CRDs.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use fleetpost_core::yaml;
use serde_json::{Value, json};

use crate::manifests::config_map;
use crate::report::{Samples, Unit, figure};

fn schema(depth: usize) -> Value {
    let description = "What this field is for, in a sentence or two.\nIt is optional, and has no default.";
    if depth == 0 {
        return json!({"type": "string", "description": description});
    }
    let fields = Value::from_iter((0..5).map(|number| (format!("field{number}"), schema(depth - 1))));
    json!({"type": "object", "description": description, "properties": fields})
}

fn definition(number: usize) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("widgets.group{number}.example.com")},
        "spec": {
            "group": format!("group{number}.example.com"),
            "names": {"kind": "Widget", "plural": "widgets"},
            "scope": "Namespaced",
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema(4)}}],
        },
    })
}

pub fn run(samples: usize) -> Result<()> {
    let settings = (0..500).map(|number| config_map("bench", &format!("settings-{number}"), 500, "0"));
    let objects: Vec<_> = (0..10).map(definition).chain(settings).collect();
    let (bundle, file) = (yaml::write_all(&objects), tempfile::NamedTempFile::new()?);
    std::fs::write(&file, &bundle)?;
    let mut pack = Command::new(crate::fleetpost_binary()?);
    pack.args(["pack", "--name", "bench", "--namespace", "bench"]).arg(file.path());
    let mut times = Samples::default();
    for _ in 0..samples {
        let start = Instant::now();
        let output = pack.output()?;
        times.push(start.elapsed());
        ensure!(output.status.success(), "pack failed: {}", String::from_utf8_lossy(&output.stderr));
    }
    let measure = format!("Packing {} objects, {:.1} MB of YAML", objects.len(), bundle.len() as f64 / 1e6);
    figure(&measure, times.median() * 1000.0, Unit::Milliseconds, Some(300.0));
    Ok(())
}
