//! The AdmissionReview protocol.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use axum::{Json, Router};
use fleetpost_core::admission::{Type, Verdict};
use fleetpost_core::{manifest, text};
use fleetpost_runtime::client::describe;
use fleetpost_runtime::discovery::ResolveError;
use k8s_openapi::api::authentication::v1::UserInfo;
use prometheus::{HistogramOpts, HistogramVec, Registry};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::checks::Checks;
use super::configuration::{PATH, TIMEOUT_SECONDS};

/// A review holds the old and the new object, and JSON escapes can inflate each sixfold.
const MAX_BODY_BYTES: usize = 40 << 20;
const MAX_MESSAGES: usize = 50;

#[derive(Deserialize)]
struct Review {
    request: Request,
}

/// The objects stay unparsed until their kind is known, so that one that cannot be read still gets an answer.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    uid: String,
    pub kind: Type,
    #[serde(default)]
    pub name: String,
    pub user_info: UserInfo,
    object: Box<RawValue>,
    old_object: Option<Box<RawValue>>,
}

pub enum Refusal {
    Invalid(Vec<String>),
    Forbidden(Vec<String>),
    /// Says nothing about the object.
    Unavailable(String),
}

/// The warnings for an object that is admitted.
pub type Outcome = Result<Vec<String>, Refusal>;

impl Request {
    /// The new object and the stored one. A stored one that cannot be read counts as none, so all is checked afresh.
    pub fn objects<K: DeserializeOwned>(&self) -> Result<(K, Option<K>), Refusal> {
        let new = serde_json::from_str(self.object.get()).map_err(|error| {
            // The API server sends valid JSON, so a syntax error can only be the parser's limit on depth.
            Refusal::Invalid(vec![if error.is_syntax() { manifest::too_deep().message } else { error.to_string() }])
        })?;
        Ok((new, self.old_object.as_ref().and_then(|old| serde_json::from_str(old.get()).ok())))
    }
}

pub fn settle(verdict: impl Into<Verdict>) -> Outcome {
    let Verdict { faults, warnings } = verdict.into();
    if faults.is_empty() { Ok(warnings) } else { Err(Refusal::Invalid(faults)) }
}

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        Self::Unavailable(describe(&error))
    }
}

impl From<ResolveError> for Refusal {
    fn from(error: ResolveError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

pub fn routes(checks: Checks, registry: &Registry) -> prometheus::Result<Router> {
    let options = HistogramOpts::new("fleetpost_admission_seconds", "Time taken by admission reviews, by result.");
    let seconds = HistogramVec::new(options.buckets(prometheus::exponential_buckets(0.001, 2.5, 10)?), &["result"])?;
    registry.register(Box::new(seconds.clone()))?;
    let checks = Arc::new(checks);
    let answer = move |Json(Review { request }): Json<Review>| async move {
        let start = Instant::now();
        let deadline = Duration::from_secs(u64::from(TIMEOUT_SECONDS) - 1);
        let outcome = tokio::time::timeout(deadline, checks.review(&request)).await;
        let (result, mut response) =
            respond(outcome.unwrap_or_else(|_| Err(Refusal::Unavailable("the hub's API server is too slow".into()))));
        response["uid"] = request.uid.into();
        seconds.with_label_values(&[result]).observe(start.elapsed().as_secs_f64());
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    Ok(Router::new().route(PATH, post(answer)).layer(DefaultBodyLimit::max(MAX_BODY_BYTES)))
}

/// The result's label in the metric, and the response.
fn respond(outcome: Outcome) -> (&'static str, Value) {
    let (result, code, reason, messages) = match outcome {
        Ok(warnings) => return ("admitted", json!({"allowed": true, "warnings": capped(warnings)})),
        Err(Refusal::Invalid(faults)) => ("invalid", 400, "BadRequest", faults),
        Err(Refusal::Forbidden(needs)) => ("forbidden", 403, "Forbidden", needs),
        Err(Refusal::Unavailable(cause)) => {
            ("unavailable", 503, "ServiceUnavailable", vec![format!("it cannot be checked now, so try again: {cause}")])
        }
    };
    let status = json!({"code": code, "reason": reason, "message": capped(messages).join("; ")});
    (result, json!({"allowed": false, "status": status}))
}

/// The API server drops a warning that has a control character, and users' text may.
fn capped(messages: Vec<String>) -> Vec<String> {
    let more = messages.len().saturating_sub(MAX_MESSAGES);
    let shown =
        messages.iter().take(MAX_MESSAGES).map(|message| text::clip(message, 1000).replace(char::is_control, " "));
    shown.chain((more > 0).then(|| format!("and {more} more"))).collect()
}
