//! A many-to-many lookup that any task may update.

use std::collections::BTreeSet;
use std::hash::Hash;

use dashmap::DashMap;

pub struct Index<K, V>(DashMap<K, BTreeSet<V>>);

impl<K: Eq + Hash, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(DashMap::new())
    }
}

impl<K: Eq + Hash, V: Ord + Clone> Index<K, V> {
    pub fn add(&self, key: K, value: V) {
        self.0.entry(key).or_default().insert(value);
    }

    pub fn remove(&self, key: &K, value: &V) {
        self.0.remove_if_mut(key, |_, values| values.remove(value) && values.is_empty());
    }

    pub fn get(&self, key: &K) -> Vec<V> {
        self.0.get(key).map(|values| values.iter().cloned().collect()).unwrap_or_default()
    }

    /// Files `value` under the `new` keys in place of the `old` ones.
    pub fn refile(&self, value: &V, old: impl IntoIterator<Item = K>, new: impl IntoIterator<Item = K>) {
        let new: std::collections::HashSet<K> = new.into_iter().collect();
        old.into_iter().filter(|key| !new.contains(key)).for_each(|key| self.remove(&key, value));
        new.into_iter().for_each(|key| self.add(key, value.clone()));
    }
}
