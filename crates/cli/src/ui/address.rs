//! What a page shows, as its query string says it.

use std::collections::BTreeMap;

use fleetpost_api::reference::Name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Address {
    /// Absent for the whole fleet.
    pub placement: Option<Name>,
    pub key: Option<String>,
    pub cluster: Option<String>,
    /// Narrows the fleet's lists by name.
    pub search: Option<String>,
    /// The first row shown of each list that has been paged through.
    pub offsets: BTreeMap<String, usize>,
}

impl Address {
    pub fn of(placement: &Name) -> Self {
        Self { placement: Some(placement.clone()), ..Self::default() }
    }

    pub fn parse(query: &str) -> Self {
        let pairs = form_urlencoded::parse(query.as_bytes()).into_owned();
        let mut values: BTreeMap<_, _> = pairs.filter(|(_, value)| !value.is_empty()).collect();
        let namespace = values.remove("namespace");
        Self {
            placement: values.remove("placement").map(|name| Name { namespace, name }),
            key: values.remove("key"),
            cluster: values.remove("cluster"),
            search: values.remove("search"),
            offsets: values.into_iter().filter_map(|(list, offset)| Some((list, offset.parse().ok()?))).collect(),
        }
    }

    /// The same placement, narrowed to a key, a cluster, both or neither.
    pub fn narrowed(&self, key: Option<&str>, cluster: Option<&str>) -> Self {
        let (key, cluster) = (key.map(str::to_owned), cluster.map(str::to_owned));
        Self { placement: self.placement.clone(), key, cluster, ..Self::default() }
    }

    pub fn link(&self) -> String {
        let placement = self.placement.as_ref();
        let named = [
            ("placement", placement.map(|placement| &placement.name)),
            ("namespace", placement.and_then(|placement| placement.namespace.as_ref())),
            ("key", self.key.as_ref()),
            ("cluster", self.cluster.as_ref()),
            ("search", self.search.as_ref()),
        ];
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(named.into_iter().filter_map(|(name, value)| Some((name, value?))));
        query.extend_pairs(self.offsets.iter().map(|(list, offset)| (list, offset.to_string())));
        format!("?{}", query.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_key_survives_a_link() {
        let mut address = Address::of(&Name::new(Some("shop"), "web")).narrowed(Some("a&cluster=b #\"é"), None);
        address.offsets.insert("keys".to_owned(), 100);
        assert_eq!(Address::parse(&address.link()[1..]), address);
    }
}
