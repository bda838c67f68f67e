//! What is known of kinds without a cluster: Kubernetes' own, and those whose CRDs are at hand.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::Arc;

use fleetpost_api::part::{Fault, Item};
use fleetpost_api::reference::ResourceId;
use k8s_openapi::api::{
    admissionregistration, apps, autoscaling, batch, certificates, coordination, core, discovery, events, flowcontrol,
    networking, node, policy, rbac, resource, scheduling, storage,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration;
use k8s_openapi::{NamespaceResourceScope, Resource};
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::admission::{OpenApi, ServedType, Type};
use crate::manifest::{self, Identity};

pub struct Known {
    /// By group and kind.
    kinds: BTreeMap<(String, String), KnownKind>,
}

#[derive(Default)]
struct KnownKind {
    plural: String,
    namespaced: bool,
    versions: BTreeMap<String, Schema>,
}

enum Schema {
    /// Generated when it is needed, which for most kinds is never.
    BuiltIn(fn() -> Value),
    Defined(Value),
}

macro_rules! built_in {
    ($known:ident: $($group:ident $version:ident: $($kind:ident)*;)*) => {
        $($($known.add_built_in::<$group::$version::$kind>();)*)*
    };
}

impl Known {
    /// Kubernetes' own kinds, and those defined by the CRDs among `objects`.
    pub fn with<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut known = Self { kinds: BTreeMap::new() };
        built_in! { known:
            admissionregistration v1: MutatingWebhookConfiguration ValidatingAdmissionPolicy
                ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration;
            admissionregistration v1beta1: MutatingAdmissionPolicy MutatingAdmissionPolicyBinding;
            apiextensions v1: CustomResourceDefinition;
            apiregistration v1: APIService;
            apps v1: ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet;
            autoscaling v1: HorizontalPodAutoscaler;
            autoscaling v2: HorizontalPodAutoscaler;
            batch v1: CronJob Job;
            certificates v1: CertificateSigningRequest;
            certificates v1beta1: ClusterTrustBundle;
            coordination v1: Lease;
            core v1: ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod
                PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount;
            discovery v1: EndpointSlice;
            events v1: Event;
            flowcontrol v1: FlowSchema PriorityLevelConfiguration;
            networking v1: IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR;
            node v1: RuntimeClass;
            policy v1: PodDisruptionBudget;
            rbac v1: ClusterRole ClusterRoleBinding Role RoleBinding;
            resource v1: DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice;
            scheduling v1: PriorityClass;
            storage v1: CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment VolumeAttributesClass;
        }
        for object in objects.into_iter().filter(|object| Identity::of(&ResourceId::of(object)).is_definition()) {
            known.add_defined(&object["spec"]);
        }
        known
    }

    fn add_built_in<K: Resource<Scope: 'static> + JsonSchema>(&mut self) {
        let kind = self.kinds.entry((K::GROUP.to_owned(), K::KIND.to_owned())).or_default();
        kind.plural = K::URL_PATH_SEGMENT.to_owned();
        kind.namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let generate = || SchemaGenerator::default().into_root_schema_for::<K>().to_value();
        kind.versions.insert(K::VERSION.to_owned(), Schema::BuiltIn(generate));
    }

    fn add_defined(&mut self, spec: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let served = spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
        let schema = |version: &Value| Schema::Defined(version["schema"]["openAPIV3Schema"].clone());
        let kind = KnownKind {
            plural: text(&spec["names"]["plural"]),
            namespaced: spec["scope"] != "Cluster",
            versions: served.map(|version| (text(&version["name"]), schema(version))).collect(),
        };
        self.kinds.insert((text(&spec["group"]), text(&spec["names"]["kind"])), kind);
    }

    fn kind(&self, group: &str, kind: &str) -> Option<&KnownKind> {
        self.kinds.get(&(group.to_owned(), kind.to_owned()))
    }

    pub fn is_namespaced(&self, id: &ResourceId) -> Option<bool> {
        self.kind(&id.group, &id.kind).map(|kind| kind.namespaced)
    }

    /// The object as a member will name it, or why its key will fail.
    pub fn check(&self, item: &Item) -> Result<ResourceId, Fault> {
        manifest::check_if_known(item, self.is_namespaced(&ResourceId::of(&item.manifest)))
    }

    /// The schema in the type's CRD.
    pub fn defined_schema(&self, type_: &Type) -> Option<&Value> {
        match self.kind(&type_.group, &type_.kind)?.versions.get(&type_.version)? {
            Schema::Defined(schema) => Some(schema),
            Schema::BuiltIn(_) => None,
        }
    }

    /// What an API server would say of the type.
    pub fn served(&self, type_: &Type) -> Option<ServedType> {
        let kind = self.kind(&type_.group, &type_.kind)?;
        let schema = match kind.versions.get(&type_.version)? {
            Schema::BuiltIn(generate) => generate(),
            Schema::Defined(schema) => schema.clone(),
        };
        let openapi = document(type_, schema).map(Arc::new);
        Some(ServedType { plural: kind.plural.clone(), namespaced: kind.namespaced, openapi })
    }
}

fn document(type_: &Type, schema: Value) -> Option<OpenApi> {
    let Value::Object(mut root) = schema else { return None };
    let mut schemas =
        if let Some(Value::Object(definitions)) = root.remove("$defs") { definitions } else { Map::new() };
    // These take more forms than their generated schemas say.
    let is_loose = |name: &str| name.ends_with(".Quantity") || name.ends_with(".JSON") || name.contains("PropsOr");
    schemas.retain(|name, _| !is_loose(name));
    if let Some(Value::Object(fields)) = root.get_mut("properties") {
        for implied in ["apiVersion", "kind", "metadata"] {
            if fields.get(implied).is_none_or(|field| field.get("properties").is_some()) {
                fields.insert(implied.to_owned(), json!({}));
            }
        }
    }
    let Type { group, version, kind } = type_;
    root.insert("x-kubernetes-group-version-kind".into(), json!([{"group": group, "version": version, "kind": kind}]));
    schemas.insert(kind.clone(), root.into());
    serde_json::from_value(json!({"components": {"schemas": schemas}})).ok()
}
