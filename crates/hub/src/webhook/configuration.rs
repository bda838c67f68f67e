//! The ValidatingWebhookConfiguration: which requests the API server sends us.
//!
//! It fails closed, so it matches as little as it can. Nothing that the hub needs in order to start is matched, nor is
//! any deletion, status write or change of finalizers.

use std::net::{Ipv4Addr, SocketAddr};

use fleetpost_api::envelope::Envelope;
use fleetpost_api::eviction::{Budget, Eviction};
use fleetpost_api::health_rule::HealthRule;
use fleetpost_api::kinds::{FleetObject, Kind};
use fleetpost_api::member::MemberCluster;
use fleetpost_api::names::annotation::{CLUSTER_SELECTOR, PRUNE, SERVICE_ACCOUNT};
use fleetpost_api::names::{PARTS_NAMESPACE, SYSTEM_NAMESPACE};
use fleetpost_api::overrides::Override;
use fleetpost_api::placement::Placement;
use fleetpost_api::snapshot::Snapshot;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, RuleWithOperations, ServiceReference, ValidatingWebhook, WebhookClientConfig,
};

pub const PATH: &str = "/validate";
pub const TIMEOUT_SECONDS: u8 = 10;
/// A dry run that creates a revision of this name always reaches the webhook, and is always refused.
pub const PROBE: &str = "fleetpost-webhook-probe";

pub enum Endpoint {
    Address(SocketAddr),
    Service(String),
}

impl Endpoint {
    /// The name in the serving certificate.
    pub fn host(&self) -> String {
        match self {
            Self::Address(address) => dialled(*address).ip().to_string(),
            Self::Service(name) => format!("{name}.{SYSTEM_NAMESPACE}.svc"),
        }
    }

    pub fn client_config(&self, bundle: String) -> WebhookClientConfig {
        let (url, service) = match self {
            Self::Address(address) => (Some(format!("https://{}{PATH}", dialled(*address))), None),
            Self::Service(name) => {
                let (name, namespace) = (name.clone(), SYSTEM_NAMESPACE.to_owned());
                (None, Some(ServiceReference { name, namespace, path: Some(PATH.into()), port: Some(443) }))
            }
        };
        WebhookClientConfig { ca_bundle: Some(ByteString(bundle.into())), url, service }
    }
}

fn dialled(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

/// With every default spelled out, so that it equals what the API server stores.
pub fn webhooks(client_config: &WebhookClientConfig) -> Vec<ValidatingWebhook> {
    let webhook = |name: &str, rules, expression| ValidatingWebhook {
        name: format!("{name}.fleetpost.dev"),
        admission_review_versions: vec!["v1".into()],
        client_config: client_config.clone(),
        failure_policy: Some("Fail".into()),
        match_conditions: Some(vec![MatchCondition { name: "needs-review".into(), expression }]),
        match_policy: Some("Equivalent".into()),
        namespace_selector: None,
        object_selector: Some(Default::default()),
        rules: Some(rules),
        side_effects: "None".into(),
        timeout_seconds: Some(TIMEOUT_SECONDS.into()),
    };
    let rules = |kinds: &[&[&Kind]]| kinds.concat().iter().map(|kind| rule(kind.group, &[kind.plural])).collect();
    let settings =
        [Placement::KINDS, Override::KINDS, Eviction::KINDS, Budget::KINDS, MemberCluster::KINDS, HealthRule::KINDS];
    let spec_changes = "oldObject == null || object.metadata.generation != oldObject.metadata.generation";
    let writes_parts =
        format!("authorizer.group('').resource('secrets').namespace('{PARTS_NAMESPACE}').check('create')");
    vec![
        webhook(
            "envelopes",
            rules(&[Envelope::KINDS]),
            format!("{spec_changes} || object.metadata.?labels != oldObject.metadata.?labels || {}", changes(PRUNE)),
        ),
        webhook("settings", rules(&settings), spec_changes.to_owned()),
        webhook(
            "revisions",
            rules(&[Snapshot::KINDS]),
            format!("request.name == '{PROBE}' || ({spec_changes}) && !{writes_parts}.allowed()"),
        ),
        webhook(
            "limits",
            // Unlike those of a custom resource, these subresources can change annotations.
            vec![rule("", &["namespaces", "namespaces/status", "namespaces/finalize"])],
            format!("{} || {}", changes(SERVICE_ACCOUNT), changes(CLUSTER_SELECTOR)),
        ),
    ]
}

fn rule(group: &str, resources: &[&str]) -> RuleWithOperations {
    let list = |words: &[&str]| Some(words.iter().map(|word| word.to_string()).collect());
    RuleWithOperations {
        api_groups: list(&[group]),
        api_versions: list(&["*"]),
        operations: list(&["CREATE", "UPDATE"]),
        resources: list(resources),
        scope: Some("*".into()),
    }
}

/// CEL that is true when the annotation is set, changed or removed.
fn changes(annotation: &str) -> String {
    let of = |object| format!("{object}.metadata.?annotations[?'{annotation}']");
    format!("(oldObject == null ? {new}.hasValue() : {new} != {old})", new = of("object"), old = of("oldObject"))
}
