//! What keeps a cluster from being picked.

use fleetpost_api::member::Taint;
use fleetpost_api::policy::{
    ClusterSelectorTerm, PlacementType, PropertyExpression, PropertyOperator, Toleration, TolerationOperator,
};

use super::{Cluster, Request};
use crate::labels;
use crate::quantity::Quantity;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Obstacle<'a> {
    #[error("{0}")]
    Stated(&'a str),
    #[error("it is outside the namespace's fleetpost.dev/cluster-selector")]
    Limit,
    #[error("it is not in clusterNames")]
    NotNamed,
    #[error("its labels do not match the required affinity")]
    Labels,
    #[error("it does not report the property {0}")]
    NoProperty(&'a str),
    #[error("its property {0} is not a quantity")]
    BadProperty(&'a str),
    #[error("its property {} is not {:?} {}", .0.name, .0.operator, .0.values.join(", "))]
    Property(&'a PropertyExpression),
    #[error("its taint {0} is not tolerated")]
    Taint(&'a str),
    #[error("it lacks the namespace {0}")]
    Namespace(&'a str),
    #[error("picking it would exceed the maxSkew of a topology spread constraint")]
    Skew,
    #[error("numberOfClusters is met by clusters that ranked higher or were picked earlier")]
    Full,
}

pub(super) struct Filter<'a> {
    request: &'a Request<'a>,
    required: &'a [ClusterSelectorTerm],
}

impl<'a> Filter<'a> {
    pub fn new(request: &'a Request<'a>) -> Self {
        let required = request.policy.cluster_affinity().and_then(|affinity| affinity.required.as_ref());
        Self { request, required: required.map_or(&[], |required| &required.cluster_selector_terms) }
    }

    /// What revokes even an existing pick.
    pub fn ban(&self, cluster: &Cluster) -> Option<Obstacle<'a>> {
        match self.request.barred.get(&cluster.name) {
            Some(why) => Some(Obstacle::Stated(why)),
            None => (!self.request.allows(cluster)).then_some(Obstacle::Limit),
        }
    }

    /// `excused` overlooks silence, and the reports that are missing because of it.
    pub fn obstacle(&self, cluster: &'a Cluster, excused: bool) -> Option<Obstacle<'a>> {
        let policy = self.request.policy;
        let ineligible = || cluster.ineligible.as_deref().filter(|_| !excused).map(Obstacle::Stated);
        if policy.placement_type == PlacementType::PickFixed {
            let named = policy.cluster_names.contains(&cluster.name);
            return if named { self.ban(cluster).or_else(ineligible) } else { Some(Obstacle::NotNamed) };
        }
        let taint = || {
            let tolerated = |taint| policy.tolerations.iter().any(|toleration| tolerates(toleration, taint));
            cluster.taints.iter().find(|taint| !tolerated(taint)).map(|taint| Obstacle::Taint(&taint.key))
        };
        let namespace = || self.request.namespace.filter(|name| cluster.lacks(name)).map(Obstacle::Namespace);
        self.ban(cluster)
            .or_else(ineligible)
            .or_else(|| self.affinity(cluster, excused))
            .or_else(taint)
            .or_else(namespace)
    }

    fn affinity(&self, cluster: &Cluster, excused: bool) -> Option<Obstacle<'a>> {
        let mut closest = None;
        for term in self.required {
            if !cluster.has_labels_of(term) {
                closest = closest.or(Some(Obstacle::Labels));
                continue;
            }
            let mut expressions = term.property_selector.iter().flat_map(|selector| &selector.match_expressions);
            closest = Some(expressions.find_map(|expression| unmet(expression, cluster, excused))?);
        }
        closest
    }
}

fn unmet<'a>(expression: &'a PropertyExpression, cluster: &Cluster, excused: bool) -> Option<Obstacle<'a>> {
    let Some(text) = cluster.properties.get(&expression.name) else {
        return (!excused).then_some(Obstacle::NoProperty(&expression.name));
    };
    let Ok(value) = Quantity::parse(text) else {
        return Some(Obstacle::BadProperty(&expression.name));
    };
    let bound = expression.values.first().and_then(|bound| Quantity::parse(bound).ok());
    let holds = bound.is_some_and(|bound| satisfies(value, expression.operator, bound));
    (!holds).then_some(Obstacle::Property(expression))
}

pub fn satisfies(value: Quantity, operator: PropertyOperator, bound: Quantity) -> bool {
    match operator {
        PropertyOperator::Eq => value == bound,
        PropertyOperator::Ne => value != bound,
        PropertyOperator::Gt => value > bound,
        PropertyOperator::Ge => value >= bound,
        PropertyOperator::Lt => value < bound,
        PropertyOperator::Le => value <= bound,
    }
}

/// There is only one effect, so effects always match.
pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let key = toleration.key.as_deref().unwrap_or_default();
    match toleration.operator {
        TolerationOperator::Exists => key.is_empty() || key == taint.key,
        TolerationOperator::Equal => {
            key == taint.key
                && toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default()
        }
    }
}

impl Request<'_> {
    pub(super) fn allows(&self, cluster: &Cluster) -> bool {
        self.limit.is_none_or(|limit| labels::matches(limit, &cluster.labels))
    }
}

impl Cluster {
    /// Whether it is known not to have the namespace.
    pub fn lacks(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_some_and(|all| !all.contains(namespace))
    }

    pub(crate) fn has_labels_of(&self, term: &ClusterSelectorTerm) -> bool {
        term.label_selector.as_ref().is_none_or(|selector| labels::matches(selector, &self.labels))
    }
}
