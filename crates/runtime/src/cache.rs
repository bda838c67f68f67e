//! An in-memory copy of the objects of one kind, kept current by a watch and by our own writes.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::ops::Bound;
use std::sync::Arc;

use fleetpost_api::ObjectMeta;
use fleetpost_api::reference::Name;
use futures::StreamExt;
use kube::api::ObjectList;
use kube::{Api, Resource};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::sync::watch::Sender;

use crate::watch::{self, Event, Lenient, Undecodable};

/// What happened to one object. An undecodable one counts as absent here; see [`Cache::undecodable`].
pub struct Change<'a, K> {
    pub metadata: &'a ObjectMeta,
    pub old: Option<&'a K>,
    pub new: Option<&'a K>,
}

pub struct Cache<K> {
    state: RwLock<State<K>>,
    listed: Sender<bool>,
    by_name_first: bool,
    trim: fn(&mut K),
}

struct State<K> {
    /// By namespace and then name, or the other way round.
    objects: BTreeMap<Box<str>, BTreeMap<Box<str>, Arc<K>>>,
    undecodable: BTreeMap<Name, Undecodable>,
    /// The highest resource version that the watch has shown.
    watched_version: u64,
    failure: Option<String>,
}

fn version(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl<K: Resource> Default for Cache<K> {
    fn default() -> Self {
        Self::trimming(|_| {})
    }
}

impl<K: Resource> Cache<K> {
    /// A cache that passes each object through `trim` before dropping its managed fields and keeping it.
    pub fn trimming(trim: fn(&mut K)) -> Self {
        let state = State { objects: BTreeMap::new(), undecodable: BTreeMap::new(), watched_version: 0, failure: None };
        Self { state: RwLock::new(state), listed: Sender::new(false), by_name_first: false, trim }
    }

    /// Makes [`Self::group`] return the objects of one name in every namespace.
    pub fn grouped_by_name(self) -> Self {
        Self { by_name_first: true, ..self }
    }

    fn key<'a>(&self, namespace: Option<&'a str>, name: &'a str) -> (&'a str, &'a str) {
        let namespace = namespace.unwrap_or_default();
        if self.by_name_first { (name, namespace) } else { (namespace, name) }
    }

    fn key_of<'a>(&self, metadata: &'a ObjectMeta) -> (&'a str, &'a str) {
        self.key(metadata.namespace.as_deref(), metadata.name.as_deref().unwrap_or_default())
    }

    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<Arc<K>> {
        let (group, id) = self.key(namespace, name);
        self.state.read().objects.get(group)?.get(id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.state.read().objects.values().flat_map(BTreeMap::values).cloned().collect()
    }

    /// The objects of one namespace, which is "" for cluster-scoped ones, in order of name.
    pub fn group(&self, group: &str) -> Vec<Arc<K>> {
        self.with_prefix(group, "")
    }

    pub fn with_prefix(&self, group: &str, prefix: &str) -> Vec<Arc<K>> {
        let state = self.state.read();
        let Some(objects) = state.objects.get(group) else { return Vec::new() };
        let from_prefix = objects.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from_prefix.take_while(|(id, _)| id.starts_with(prefix)).map(|(_, object)| object.clone()).collect()
    }

    pub fn undecodable(&self) -> Vec<Undecodable> {
        self.state.read().undecodable.values().cloned().collect()
    }

    /// Whether the cache is at least as new as a listing of `namespace`, or of the one `name` in it.
    pub fn has_seen<L: Resource + Clone>(
        &self,
        listing: &ObjectList<L>,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> bool {
        let cached = self.group(namespace.unwrap_or_default());
        let undecodable = self.undecodable();
        let mut held: BTreeMap<_, _> = (cached.iter().map(|object| object.meta()))
            .chain(undecodable.iter().map(|bad| &bad.metadata).filter(|bad| bad.namespace.as_deref() == namespace))
            .filter(|held| name.is_none() || held.name.as_deref() == name)
            .map(|held| (&held.name, version(held)))
            .collect();
        let listed_at = listing.metadata.resource_version.as_deref().and_then(|at| at.parse().ok()).unwrap_or(u64::MAX);
        // Whatever else is held must have been created since.
        listing.iter().map(L::meta).all(|live| held.remove(&live.name).is_some_and(|held| held >= version(live)))
            && held.into_values().all(|held| held > listed_at)
    }

    /// Until this is true, an absent object means nothing.
    pub fn is_listed(&self) -> bool {
        *self.listed.borrow()
    }

    /// Makes it count as unlisted until its next listing.
    pub fn doubt(&self) {
        self.listed.send_replace(false);
    }

    pub async fn wait_until_listed(&self) {
        // The sender lives in `self`, so this cannot fail.
        let _ = self.listed.subscribe().wait_for(|listed| *listed).await;
    }

    /// Why the watch is broken, until it has listed again.
    pub fn failure(&self) -> Option<String> {
        self.state.read().failure.clone()
    }

    /// Records the answer to one of our own writes, so that the next read sees it. No change is announced for it.
    pub fn record(&self, object: K) -> Arc<K> {
        let object = self.prepare(object);
        let mut state = self.state.write();
        // If the watch is already past this write, it may have seen the object deleted since.
        if version(object.meta()) > state.watched_version {
            if !state.undecodable.is_empty() {
                state.undecodable.remove(&Name::of(object.meta()));
            }
            self.replace(&mut state, object.meta(), Some(object.clone()));
        }
        object
    }

    /// Records one of our own deletions, unless the name has been taken by another object since.
    pub fn forget(&self, metadata: &ObjectMeta) {
        let mut state = self.state.write();
        if self.find(&state, metadata).is_some_and(|held| held.meta().uid == metadata.uid) {
            self.replace(&mut state, metadata, None);
        }
    }

    fn prepare(&self, mut object: K) -> Arc<K> {
        (self.trim)(&mut object);
        object.meta_mut().managed_fields = None;
        Arc::new(object)
    }

    fn find<'a>(&self, state: &'a State<K>, metadata: &ObjectMeta) -> Option<&'a Arc<K>> {
        let (group, id) = self.key_of(metadata);
        state.objects.get(group)?.get(id)
    }

    fn replace(&self, state: &mut State<K>, metadata: &ObjectMeta, object: Option<Arc<K>>) -> Option<Arc<K>> {
        let (group, id) = self.key_of(metadata);
        if let Some(object) = object {
            return state.objects.entry(group.into()).or_default().insert(id.into(), object);
        }
        let objects = state.objects.get_mut(group)?;
        let old = objects.remove(id);
        if objects.is_empty() {
            state.objects.remove(group);
        }
        old
    }

    /// Takes in one object from the watch. `listing` overrides what is held, which a restored server may be behind.
    fn observe(&self, object: Lenient<K>, present: bool, listing: bool, on_change: &mut impl FnMut(Change<'_, K>)) {
        let object = object.0.map(|object| self.prepare(object));
        let metadata = object.as_ref().map_or_else(|undecodable| &undecodable.metadata, |object| object.meta());
        let new = object.as_ref().ok().filter(|_| present);
        let mut state = self.state.write();
        state.watched_version = state.watched_version.max(version(metadata));
        let held = self.find(&state, metadata).map(|held| version(held.meta()));
        if held.is_some_and(|held| present && held == version(metadata) || !listing && held > version(metadata)) {
            return;
        }
        match &object {
            Err(undecodable) if present => {
                tracing::warn!(object = %Name::of(metadata), cause = undecodable.cause, "cannot decode an object");
                state.undecodable.insert(Name::of(metadata), (**undecodable).clone());
            }
            _ if state.undecodable.is_empty() => {}
            _ => drop(state.undecodable.remove(&Name::of(metadata))),
        }
        let old = self.replace(&mut state, metadata, new.cloned());
        drop(state);
        on_change(Change { metadata, old: old.as_deref(), new: new.map(Arc::as_ref) });
    }

    /// Drops the objects that were held before a listing and that it did not mention.
    fn sweep(&self, unseen: impl Iterator<Item = Name>, on_change: &mut impl FnMut(Change<'_, K>)) {
        for Name { namespace, name } in unseen {
            let named = ObjectMeta { namespace, name: Some(name), ..ObjectMeta::default() };
            let old = {
                let mut state = self.state.write();
                state.undecodable.remove(&Name::of(&named));
                self.replace(&mut state, &named, None)
            };
            let metadata = old.as_deref().map_or(&named, K::meta);
            on_change(Change { metadata, old: old.as_deref(), new: None });
        }
    }
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Cache<K> {
    /// Keeps the cache current for as long as the future is polled. `on_change` runs after each change is in place.
    pub async fn follow(&self, api: Api<Lenient<K>>, config: watch::Config, on_change: impl FnMut(Change<'_, K>)) {
        self.follow_warily(api, config, on_change, || {}).await;
    }

    /// As [`Self::follow`]. `on_restore` runs before an object is replaced by an older version of itself, which
    /// happens only if the server has been restored from a backup.
    pub async fn follow_warily(
        &self,
        api: Api<Lenient<K>>,
        config: watch::Config,
        mut on_change: impl FnMut(Change<'_, K>),
        on_restore: impl Fn(),
    ) {
        let path = api.resource_url().to_owned();
        let mut events = watch::watch(api, config);
        // What the listing under way has yet to mention, with the versions held when it began.
        let mut unseen: Option<HashMap<Name, u64>> = None;
        while let Some(event) = events.next().await {
            match event {
                Event::Listing => {
                    let mut state = self.state.write();
                    state.watched_version = 0;
                    let held = state.objects.values().flat_map(BTreeMap::values).map(|object| object.meta());
                    let held = held.chain(state.undecodable.values().map(|undecodable| &undecodable.metadata));
                    unseen = Some(held.map(|metadata| (Name::of(metadata), version(metadata))).collect());
                }
                Event::Present(object) => {
                    let before = unseen.as_mut().and_then(|unseen| unseen.remove(&Name::of(object.meta())));
                    if before > Some(version(object.meta())) {
                        on_restore();
                    }
                    self.observe(object, true, unseen.is_some(), &mut on_change);
                }
                Event::Deleted(object) => self.observe(object, false, false, &mut on_change),
                Event::Listed => {
                    self.sweep(unseen.take().unwrap_or_default().into_keys(), &mut on_change);
                    self.state.write().failure = None;
                    self.listed.send_replace(true);
                }
                Event::Failed { cause, .. } => {
                    if self.state.write().failure.replace(cause.clone()).as_ref() != Some(&cause) {
                        tracing::warn!(path, cause, "watch failed; retrying");
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    fn object(name: &str, version: u64) -> ConfigMap {
        let metadata =
            ObjectMeta { name: Some(name.into()), resource_version: Some(version.to_string()), ..Default::default() };
        ConfigMap { metadata, ..Default::default() }
    }

    /// Returns whether a change was announced.
    fn show(cache: &Cache<ConfigMap>, object: ConfigMap, present: bool, listing: bool) -> bool {
        let mut announced = false;
        cache.observe(Lenient(Ok(object)), present, listing, &mut |_| announced = true);
        announced
    }

    fn held(cache: &Cache<ConfigMap>) -> Option<u64> {
        cache.get(None, "a").map(|object| version(&object.metadata))
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_write() {
        let cache = Cache::default();
        cache.record(object("a", 5));
        assert!(!show(&cache, object("a", 4), true, false));
        assert!(!show(&cache, object("a", 5), true, false));
        assert_eq!(held(&cache), Some(5));
        assert!(show(&cache, object("a", 6), true, false));
    }

    #[test]
    fn our_write_takes_the_place_of_an_undecodable_object() {
        let cache = Cache::default();
        let bad = Undecodable { metadata: object("a", 4).metadata, cause: String::new(), json: "".into() };
        cache.observe(Lenient(Err(Box::new(bad))), true, false, &mut |_| {});
        assert_eq!((held(&cache), cache.undecodable().len()), (None, 1));
        cache.record(object("a", 5));
        assert_eq!((held(&cache), cache.undecodable().len()), (Some(5), 0));
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let cache = Cache::default();
        show(&cache, object("a", 5), true, false);
        show(&cache, object("a", 6), false, false);
        cache.record(object("a", 5));
        assert_eq!(held(&cache), None);
    }

    #[test]
    fn a_cache_is_behind_on_any_edit_creation_or_deletion_that_a_listing_shows() {
        let cache = Cache::default();
        show(&cache, object("a", 5), true, false);
        let cases = [
            (6, vec![object("a", 5)], true),
            (4, vec![object("a", 4)], true),
            (4, vec![], true),
            (6, vec![object("a", 6)], false),
            (6, vec![object("a", 5), object("b", 6)], false),
            (6, vec![], false),
        ];
        for (at, items, seen) in cases {
            let listing = serde_json::json!({"metadata": {"resourceVersion": at.to_string()}, "items": items});
            let parsed: ObjectList<ConfigMap> = serde_json::from_value(listing.clone()).unwrap();
            assert_eq!(cache.has_seen(&parsed, None, None), seen, "{listing}");
        }
    }

    #[test]
    fn a_listing_from_a_restored_server_wins() {
        let cache = Cache::default();
        show(&cache, object("a", 9), true, false);
        assert!(show(&cache, object("a", 2), true, true));
        assert_eq!(held(&cache), Some(2));
    }
}
