//! HealthRules: users' own CEL expressions.

use std::collections::HashMap;
use std::sync::Arc;

use cel::{Context, Env, ExecutionError, Program, RuntimeOptions};
use fleetpost_api::health_rule::HealthRuleSpec;
use serde_json::Value;

use super::{Health, is_current, not_observed};
use crate::text;

/// The steps that all loops of one expression may take together.
const MOST_ITERATIONS: u64 = 10_000;
/// The 96 levels of nesting that CEL allows can need more stack than a runtime's thread has.
const STACK_BYTES: usize = 64 << 20;

pub struct Rule {
    env: Arc<Env>,
    /// Ready and failed, or why one does not compile.
    programs: Result<(Program, Option<Program>), String>,
}

/// Why a rule's expressions do not compile, if they do not.
pub fn check_rule(spec: &HealthRuleSpec) -> Result<(), String> {
    Rule::compile(spec).programs.map(drop)
}

impl Rule {
    pub fn compile(spec: &HealthRuleSpec) -> Self {
        let mut env = Env::stdlib().with_optional_support(true);
        env.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS));
        let compile = |field: &str, source: &str| {
            on_large_stack(|| env.compile(source).map_err(|error| error.to_string()))
                .map_err(|cause| format!("{field} is not CEL: {}", text::clip(&cause, 300)))
        };
        let programs = compile("spec.ready", &spec.ready).and_then(|ready| {
            Ok((ready, spec.failed.as_deref().map(|failed| compile("spec.failed", failed)).transpose()?))
        });
        Self { env: Arc::new(env), programs }
    }

    pub fn judge(&self, object: &Value) -> Health {
        on_large_stack(|| self.evaluate(object))
            .unwrap_or_else(|cause| Health::Untracked(format!("its HealthRule is broken: {cause}")))
    }

    fn evaluate(&self, object: &Value) -> Result<Health, String> {
        let (ready, failed) = self.programs.as_ref()?;
        let mut context = Context::with_env(self.env.clone());
        context.add_variable_from_value("self", to_cel(object));
        let holds = |field: &str, program: &Program| match program.execute(&context) {
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            // The controller has not written the field yet.
            Err(ExecutionError::NoSuchKey(_)) => Ok(false),
            Ok(_) => Err(format!("{field} is neither true nor false")),
            // An error may quote the values that it met.
            Err(_) if object["kind"] == "Secret" => Err(format!("{field} cannot be evaluated")),
            Err(error) => Err(format!("{field}: {}", text::clip(&error.to_string(), 300))),
        };
        let is_stale = is_current(object, &object["status"]) == Some(false);
        Ok(if is_stale && ready.references().has_variable("self") {
            not_observed()
        } else if failed.as_ref().map_or(Ok(false), |failed| holds("spec.failed", failed))? {
            Health::Degraded("its HealthRule says that it has failed".into())
        } else if holds("spec.ready", ready)? {
            Health::Available
        } else {
            Health::Progressing("its HealthRule says that it is not ready".into())
        })
    }
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread.map_err(|error| error.to_string())?.join().unwrap_or_else(|_| Err("CEL failed on it".into()))
    })
}

/// Integers are signed, as in Kubernetes' own CEL. Through serde they would be unsigned, and `count + 1` an error.
pub(crate) fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(truth) => (*truth).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into),
        Value::String(text) => text.clone().into(),
        Value::Array(list) => list.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(map) => {
            map.iter().map(|(key, value)| (key.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_decides_or_says_that_it_cannot() {
        let up = "self.status.state == 'up'";
        let costly = "self.status.list.all(a, self.status.list.all(b, self.status.list.all(c, true)))";
        let cases = [
            (up, json!({"state": "up"}), "Available"),
            (up, json!({"state": "down"}), "Degraded"),
            (up, json!({}), "Progressing"),
            (up, json!({"state": "up", "observedGeneration": 1}), "Progressing"),
            ("true", json!({"observedGeneration": 1}), "Available"),
            ("self.status.count + 1 == 3 && self.status.count > 1", json!({"count": 2}), "Available"),
            ("self.status.state", json!({"state": "up"}), "Untracked"),
            ("self.(", json!({}), "Untracked"),
            (costly, json!({"list": vec![0; 1000]}), "Untracked"),
        ];
        for (ready, status, expected) in cases {
            let failed = Some("self.status.state == 'down'".into());
            let rule = Rule::compile(&HealthRuleSpec { ready: ready.into(), failed, ..HealthRuleSpec::default() });
            let health = format!("{:?}", rule.judge(&json!({"metadata": {"generation": 2}, "status": status})));
            assert!(health.starts_with(expected), "{ready}: {health}");
        }
    }

    #[test]
    fn deep_nesting_works_or_is_refused_and_never_exhausts_the_stack() {
        let shapes = [("(", "true", ")"), ("[", "", "]"), ("", "1", "+1"), ("", "self", ".a"), ("true?1:", "1", "")];
        for (open, middle, close) in shapes.into_iter().chain([("[1].all(x,", "true", ")"), ("size(", "''", ")")]) {
            let nested = |levels| HealthRuleSpec {
                ready: format!("{}{middle}{}", open.repeat(levels), close.repeat(levels)),
                ..HealthRuleSpec::default()
            };
            let deep = Rule::compile(&nested(90));
            assert!(deep.programs.is_ok(), "{open}{close}");
            assert!(!matches!(deep.judge(&json!({})), Health::Degraded(_)));
            assert!(check_rule(&nested(4096 / (open.len() + close.len()))).is_err());
        }
    }
}
