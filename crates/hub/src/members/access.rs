//! A member's namespace on the hub, and the narrow rights of its agent.

use std::fmt::Debug;
use std::sync::Arc;

use fleetpost_api::ObjectMeta;
use fleetpost_api::kinds::{self, FLEETPOST_GROUP};
use fleetpost_api::member::MemberCluster;
use fleetpost_api::names::{AGENT_OBJECT, MEMBER_NAMESPACE_PREFIX, PARTS_NAMESPACE, label, member_namespace};
use fleetpost_api::reference::Name;
use fleetpost_runtime::cache::{Cache, Change};
use fleetpost_runtime::watch::Config;
use fleetpost_runtime::write;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::objects::Topic;
use crate::state::{Hub, drop_last_applied};
use crate::watches::{Watches, is_edit};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
const PART_READER: &str = "part-reader";

pub struct Caches {
    /// Every namespace on the hub: placements need those of tenants too.
    pub namespaces: Cache<Namespace>,
    roles: Cache<Role>,
    bindings: Cache<RoleBinding>,
}

impl Default for Caches {
    fn default() -> Self {
        let namespaces = Cache::trimming(|namespace: &mut Namespace| drop_last_applied(&mut namespace.metadata));
        Self { namespaces, roles: Cache::default(), bindings: Cache::default() }
    }
}

pub fn watch(watches: &mut Watches) {
    fn wake_member<K>(hub: &Hub, change: Change<'_, K>) {
        match label_of(change.metadata, label::MEMBER_NAME) {
            // The Role for parts is everybody's, and any member mends it.
            Some("") => hub
                .members
                .clusters
                .all()
                .iter()
                .take(1)
                .for_each(|member| hub.queues.members.add(Name::of(&member.metadata).name)),
            name => name.iter().for_each(|name| hub.queues.members.add((*name).to_owned())),
        }
    }
    let client = watches.hub().client.clone();
    let ours = Config::default().labels(label::MEMBER_NAME);
    watches.follow(|hub| &hub.members.access.roles, Api::all(client.clone()), ours.clone(), wake_member);
    watches.follow(|hub| &hub.members.access.bindings, Api::all(client.clone()), ours, wake_member);
    watches.follow(
        |hub| &hub.members.access.namespaces,
        Api::all(client),
        Config::default(),
        |hub, change| {
            let name = change.metadata.name.as_deref().unwrap_or_default();
            match name.strip_prefix(MEMBER_NAMESPACE_PREFIX) {
                Some(member) => hub.queues.members.add(member.to_owned()),
                None if is_edit(&change) => {
                    Topic::publish(hub, "", "Namespace", change.metadata);
                    // Its annotations limit the placements in it.
                    hub.placements
                        .within(Some(name))
                        .iter()
                        .for_each(|placement| hub.queues.placements.add(Name::of(&placement.metadata)));
                }
                None => {}
            }
        },
    );
}

fn label_of<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

fn namespace_of(hub: &Hub, member: &str) -> Option<Arc<Namespace>> {
    hub.members.access.namespaces.get(None, &member_namespace(member))
}

/// Whether the namespace was made for an earlier MemberCluster of the same name, or is on its way out.
fn is_outdated(namespace: &Namespace, member: &MemberCluster) -> bool {
    namespace.metadata.deletion_timestamp.is_some()
        || label_of(&namespace.metadata, label::MEMBER_UID)
            .is_some_and(|uid| Some(uid) != member.metadata.uid.as_deref())
}

/// Why nothing can be delivered to a member yet.
pub fn obstacle(hub: &Hub, member: &MemberCluster) -> Option<String> {
    let name = Name::of(&member.metadata).name;
    match namespace_of(hub, &name) {
        Some(namespace) if !is_outdated(&namespace, member) => None,
        Some(_) => Some(format!(
            "The namespace {} of an earlier member of this name is still being deleted",
            member_namespace(&name)
        )),
        None => Some(format!("The namespace {} does not exist yet", member_namespace(&name))),
    }
}

fn rule(group: &str, resources: &[&str], verbs: &[&str], name: Option<&str>) -> PolicyRule {
    let owned = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect::<Vec<_>>();
    PolicyRule {
        api_groups: Some(owned(&[group])),
        resources: Some(owned(resources)),
        verbs: owned(verbs),
        resource_names: name.map(|name| owned(&[name])),
        non_resource_urls: None,
    }
}

fn agent_rules() -> Vec<PolicyRule> {
    vec![
        rule(FLEETPOST_GROUP, &[kinds::DELIVERY.plural, kinds::MEMBER_REPORT.plural], &["get", "list", "watch"], None),
        rule(FLEETPOST_GROUP, &["deliveries/status", "memberreports/status"], &["update", "patch"], None),
        rule("coordination.k8s.io", &["leases"], &["create"], None),
        rule("coordination.k8s.io", &["leases"], &["get", "update", "patch"], Some(AGENT_OBJECT)),
    ]
}

fn binding_name(member: &str) -> String {
    format!("fleet-rolebinding-{member}")
}

/// Returns false while an earlier member's namespace is in the way.
pub async fn grant(hub: &Hub, member: &MemberCluster) -> kube::Result<bool> {
    let (caches, client) = (&hub.members.access, &hub.client);
    let name = Name::of(&member.metadata).name;
    if namespace_of(hub, &name).is_some_and(|namespace| is_outdated(&namespace, member)) {
        revoke(hub, &name).await?;
        return Ok(false);
    }
    let own = member_namespace(&name);
    let metadata = |namespace: Option<&str>, object: &str, member: &str| ObjectMeta {
        name: Some(object.to_owned()),
        namespace: namespace.map(str::to_owned),
        labels: Some([(label::MEMBER_NAME.to_owned(), member.to_owned())].into()),
        ..ObjectMeta::default()
    };
    let mut namespace = Namespace { metadata: metadata(None, &own, &name), ..Namespace::default() };
    namespace
        .metadata
        .labels
        .get_or_insert_default()
        .insert(label::MEMBER_UID.to_owned(), member.metadata.uid.clone().unwrap_or_default());
    ensure(&caches.namespaces, Api::all(client.clone()), namespace, |held, _| {
        label_of(&held.metadata, label::MEMBER_UID).is_some()
    })
    .await?;

    let identity = &member.spec.identity;
    let is_account = identity.kind == "ServiceAccount";
    let subject = Subject {
        kind: identity.kind.clone(),
        name: identity.name.clone(),
        namespace: identity.namespace.clone().filter(|_| is_account),
        api_group: (!is_account).then(|| RBAC_GROUP.to_owned()),
    };
    let grants = [
        (PARTS_NAMESPACE, PART_READER.to_owned(), "", vec![rule("", &["secrets"], &["get"], None)]),
        (own.as_str(), format!("fleet-role-{name}"), name.as_str(), agent_rules()),
    ];
    for (namespace, role_name, role_owner, rules) in grants {
        let role = Role { metadata: metadata(Some(namespace), &role_name, role_owner), rules: Some(rules) };
        ensure(&caches.roles, Api::namespaced(client.clone(), namespace), role, |held, wanted| {
            held.rules == wanted.rules
        })
        .await?;
        let binding = RoleBinding {
            metadata: metadata(Some(namespace), &binding_name(&name), &name),
            role_ref: RoleRef { api_group: RBAC_GROUP.to_owned(), kind: "Role".to_owned(), name: role_name },
            subjects: Some(vec![subject.clone()]),
        };
        ensure(&caches.bindings, Api::namespaced(client.clone(), namespace), binding, |held, wanted| {
            held.subjects == wanted.subjects
        })
        .await?;
    }
    Ok(true)
}

async fn ensure<K>(cache: &Cache<K>, api: Api<K>, wanted: K, suffices: impl Fn(&K, &K) -> bool) -> kube::Result<()>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    let Name { namespace, name } = Name::of(wanted.meta());
    if !cache.get(namespace.as_deref(), &name).is_some_and(|held| suffices(&held, &wanted)) {
        cache.record(api.patch(&name, &PatchParams::apply("fleetpost-hub").force(), &Patch::Apply(&wanted)).await?);
    }
    Ok(())
}

fn bindings_of(hub: &Hub, member: &str) -> impl Iterator<Item = Arc<RoleBinding>> {
    [PARTS_NAMESPACE, &member_namespace(member)]
        .map(|namespace| hub.members.access.bindings.get(Some(namespace), &binding_name(member)))
        .into_iter()
        .flatten()
}

/// The member's namespace, if the hub made it and has yet to delete it.
fn standing_namespace(hub: &Hub, member: &str) -> Option<Arc<Namespace>> {
    namespace_of(hub, member).filter(|namespace| {
        namespace.metadata.deletion_timestamp.is_none() && label_of(&namespace.metadata, label::MEMBER_UID).is_some()
    })
}

pub fn is_granted(hub: &Hub, member: &str) -> bool {
    bindings_of(hub, member).next().is_some() || standing_namespace(hub, member).is_some()
}

/// The bindings go first and by themselves, since deleting a namespace can take any time.
pub async fn revoke(hub: &Hub, member: &str) -> kube::Result<()> {
    for binding in bindings_of(hub, member) {
        let api = Api::<RoleBinding>::namespaced(
            hub.client.clone(),
            binding.metadata.namespace.as_deref().unwrap_or_default(),
        );
        write::delete(&api, &binding.metadata).await?;
    }
    match standing_namespace(hub, member) {
        Some(namespace) => write::delete(&Api::<Namespace>::all(hub.client.clone()), &namespace.metadata).await,
        None => Ok(()),
    }
}
