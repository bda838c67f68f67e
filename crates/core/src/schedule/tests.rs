use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// A placement's state from one pass to the next.
#[derive(Clone, Debug, Default)]
struct World {
    clusters: Vec<Arc<Cluster>>,
    held: BTreeMap<String, Held>,
    holding: BTreeSet<String>,
    barred: BTreeMap<String, String>,
    namespace: Option<&'static str>,
    limit: Option<LabelSelector>,
}

impl World {
    /// Clusters named a, b, c..., each with a zone label and a cpu property unless they are empty.
    fn of(facts: &[(&str, &str)]) -> Self {
        let entry = |key: &str, value: &str| (!value.is_empty()).then(|| (key.to_owned(), value.to_owned()));
        let cluster = |((zone, cpu), name): (&(&str, &str), char)| Cluster {
            name: name.into(),
            labels: entry("zone", zone).into_iter().collect(),
            properties: entry("cpu", cpu).into_iter().collect(),
            ..Cluster::default()
        };
        Self { clusters: facts.iter().zip('a'..).map(cluster).map(Arc::new).collect(), ..Self::default() }
    }

    fn edit(&mut self, name: char) -> &mut Cluster {
        Arc::make_mut(&mut self.clusters[name as usize - 'a' as usize])
    }

    fn ask<T>(&self, policy: &Value, question: impl Fn(&Request) -> T) -> T {
        let Self { clusters, held, holding, barred, namespace, limit } = self;
        let policy = &serde_json::from_value(policy.clone()).unwrap();
        question(&Request { policy, namespace: *namespace, limit: limit.as_ref(), clusters, held, holding, barred })
    }

    fn run(&mut self, policy: &Value) -> Schedule {
        let result = self.ask(policy, schedule);
        let held = |(name, pick): (&String, &Pick)| (name.clone(), Held { pick: pick.clone(), shipped: true });
        self.held = result.picks.iter().map(held).collect();
        result
    }

    fn picks(&mut self, policy: &Value) -> String {
        self.run(policy).picks.into_keys().collect()
    }
}

fn pick_n(number: usize, mut rest: Value) -> Value {
    rest["placementType"] = json!("PickN");
    rest["numberOfClusters"] = json!(number);
    rest
}

fn requiring(terms: Value) -> Value {
    json!({"affinity": {"clusterAffinity": {REQUIRED: {"clusterSelectorTerms": terms}}}})
}

fn cpu_is(operator: &str, value: &str) -> Value {
    json!({"propertySelector": {"matchExpressions": [{"name": "cpu", "operator": operator, "values": [value]}]}})
}

fn in_zone(zone: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"zone": zone}}})
}

fn sorted_by_cpu(order: &str) -> Value {
    let preference = json!({"propertySorter": {"name": "cpu", "sortOrder": order}});
    json!({"affinity": {"clusterAffinity": {PREFERRED: [{"weight": 100, "preference": preference}]}}})
}

fn spread(when: &str) -> Value {
    json!({"topologySpreadConstraints": [{"topologyKey": "zone", "whenUnsatisfiable": when}]})
}

#[test]
fn filters_and_ranks() {
    let cases = [
        (json!({}), "abcde"),
        (requiring(json!([])), "abcde"),
        (requiring(json!([in_zone("x"), cpu_is("Ge", "8")])), "abc"),
        (requiring(json!([cpu_is("Ne", "2000m")])), "bc"),
        (pick_n(2, json!({})), "de"),
        (pick_n(2, sorted_by_cpu("Descending")), "bc"),
        (pick_n(1, sorted_by_cpu("Ascending")), "a"),
        (pick_n(2, spread("DoNotSchedule")), "be"),
        (pick_n(0, json!({})), ""),
        (json!({"placementType": "PickFixed", "clusterNames": ["c", "a", "unknown"]}), "ac"),
    ];
    for (policy, expected) in cases {
        let mut world = World::of(&[("x", "2"), ("x", "4"), ("y", "8"), ("y", "lots"), ("y", "")]);
        assert_eq!(world.picks(&policy), expected, "{policy}");
    }
}

#[test]
fn says_why_a_cluster_is_or_is_not_picked() {
    let mut world = World::of(&[("", "1"), ("", "lots"), ("", ""), ("", "8"), ("", "8"), ("", "8"), ("", "8")]);
    world.namespace = Some("app");
    world.edit('d').namespaces = Some(Arc::default());
    world.edit('e').taints.push(Taint { key: "gpu".into(), ..Taint::default() });
    world.edit('f').ineligible = Some("it is silent".into());
    let policy = pick_n(2, requiring(json!([cpu_is("Gt", "4")])));
    let result = world.run(&policy);
    let reasons: Vec<_> = result.rejections.iter().map(|rejection| rejection.message.as_str()).collect();
    let expected = [
        "its property cpu is not Gt 4",
        "its property cpu is not a quantity",
        "it does not report the property cpu",
        "it lacks the namespace app",
        "its taint gpu is not tolerated",
        "it is silent",
    ];
    assert_eq!(reasons, expected);
    assert_eq!((result.fulfilled, result.message), (false, format!("picked 1 of 2 clusters; not a: {}", expected[0])));
    world.edit('g').properties.clear();
    assert!(world.ask(&policy, |request| explain(request)("g")).contains("stays picked although it does not report"));
    assert_eq!(world.ask(&policy, |request| explain(request)("z")), "not picked: it is not a member of the fleet");
}

#[test]
fn a_taint_needs_a_matching_toleration() {
    let cases = [
        (json!({"key": "gpu", "value": "yes"}), "a"),
        (json!({"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}), "a"),
        (json!({"operator": "Exists"}), "a"),
        (json!({"key": "gpu"}), ""),
        (json!({"key": "other", "operator": "Exists"}), ""),
    ];
    for (toleration, expected) in cases {
        let mut world = World::of(&[("", "")]);
        world.edit('a').taints.push(Taint { key: "gpu".into(), value: Some("yes".into()), ..Taint::default() });
        assert_eq!(world.picks(&json!({"tolerations": [toleration]})), expected, "{toleration}");
    }
}

#[test]
fn silence_does_not_cost_a_pick_when_the_policy_is_edited() {
    for edited in [requiring(json!([cpu_is("Gt", "1")])), sorted_by_cpu("Descending"), spread("DoNotSchedule")] {
        let mut world = World::of(&[("x", "2"), ("x", "4"), ("x", "8")]);
        world.namespace = Some("app");
        assert_eq!(world.picks(&pick_n(1, json!({}))), "c");
        let silent = world.edit('c');
        (silent.ineligible, silent.namespaces) = (Some("silent".into()), Some(Arc::default()));
        silent.properties.clear();
        assert_eq!(world.picks(&pick_n(1, edited)), "c");
        assert_eq!(world.picks(&pick_n(1, requiring(json!([in_zone("y")])))), "", "its labels are still known");
    }
}

#[test]
fn a_late_report_of_the_namespace_does_not_cost_a_pick_when_the_policy_is_edited() {
    let mut world = World::of(&[("x", ""), ("x", "")]);
    world.namespace = Some("app");
    world.edit('b').namespaces = Some(Arc::default());
    assert_eq!(world.picks(&json!({})), "a");
    world.edit('a').namespaces = Some(Arc::default());
    assert_eq!(world.picks(&requiring(json!([in_zone("x")]))), "a");
}

#[test]
fn the_limit_and_bars_revoke_picks_of_every_type() {
    for policy in
        [json!({}), pick_n(3, json!({})), json!({"placementType": "PickFixed", "clusterNames": ["a", "b", "c"]})]
    {
        let mut world = World::of(&[("x", ""), ("x", ""), ("y", "")]);
        assert_eq!(world.picks(&policy), "abc");
        world.limit = crate::labels::parse("zone=x").ok();
        world.barred.insert("a".into(), "it is being evicted".into());
        assert_eq!(world.picks(&policy), "b");
    }
}

#[test]
fn a_tie_goes_to_the_cluster_that_holds_the_placement() {
    let mut world = World::of(&[("x", ""), ("x", ""), ("x", "")]);
    world.holding.insert("a".into());
    assert_eq!(world.picks(&pick_n(1, json!({}))), "a");
    world.holding = ["b".into()].into();
    assert_eq!(world.picks(&pick_n(1, requiring(json!([in_zone("x")])))), "a");
}

#[test]
fn lowering_the_number_drops_unshipped_picks_and_then_the_worst() {
    let mut world = World::of(&[("", "8"), ("", "4"), ("", "2"), ("", "2")]);
    let policy = |number| pick_n(number, sorted_by_cpu("Descending"));
    world.run(&policy(4));
    world.held.get_mut("b").unwrap().shipped = false;
    assert_eq!([3, 2, 1].map(|number| world.picks(&policy(number))), ["acd", "ad", "a"]);
}

#[test]
fn spread_refuses_or_avoids_skew_and_mends_it() {
    let facts = [("x", ""), ("y", ""), ("y", ""), ("y", ""), ("y", "")];
    let result = World::of(&facts).run(&pick_n(4, spread("DoNotSchedule")));
    assert!(result.picks.len() == 3 && result.message.contains("maxSkew"), "{result:?}");
    let mut world = World::of(&facts);
    assert_eq!(world.picks(&pick_n(4, spread("ScheduleAnyway"))), "acde");

    let mut world = World::of(&facts);
    world.edit('a').labels.clear();
    world.edit('a').ineligible = Some("not joined".into());
    assert_eq!(world.picks(&pick_n(3, spread("DoNotSchedule"))), "cde");
    world.clusters = World::of(&facts).clusters;
    assert_eq!(world.picks(&pick_n(4, spread("DoNotSchedule"))), "acde", "a new domain is filled despite the skew");
}

fn worlds() -> impl Strategy<Value = World> {
    let facts = (prop::sample::select(&["", "x", "y", "z"][..]), prop::sample::select(&["", "bad", "1", "4", "9"][..]));
    prop::collection::vec(facts, 12).prop_map(|facts| World::of(&facts))
}

fn rules() -> impl Strategy<Value = Value> {
    prop::sample::select(vec![
        json!({}),
        requiring(json!([cpu_is("Gt", "2"), in_zone("x")])),
        sorted_by_cpu("Ascending"),
        spread("DoNotSchedule"),
        spread("ScheduleAnyway"),
    ])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn scheduling_is_deterministic_and_settles_in_one_pass(
        mut world in worlds(),
        edits in prop::collection::vec((0..14usize, rules()), 1..4),
    ) {
        for (number, rules) in edits {
            let policy = pick_n(number, rules);
            let first = world.clone().run(&policy);
            prop_assert!(first.picks.len() <= number);
            prop_assert_eq!(&world.run(&policy), &first);
            prop_assert_eq!(&world.run(&policy), &first);
        }
    }

    #[test]
    fn only_a_policy_edit_moves_a_pick(mut world in worlds(), later in worlds(), rules in rules(), number in 0..12usize) {
        let before = world.picks(&pick_n(number, rules.clone()));
        world.clusters = later.clusters;
        world.edit('l').ineligible = Some("silent".into());
        let after = world.picks(&pick_n(number + 1, rules));
        prop_assert!(before.chars().all(|name| after.contains(name)), "{before} became {after}");
    }

    #[test]
    fn the_skew_holds_as_the_number_rises_and_falls(mut world in worlds(), numbers in prop::collection::vec(0..13usize, 1..5)) {
        for number in numbers {
            let picks = world.run(&pick_n(number, spread("DoNotSchedule"))).picks;
            let mut counts = BTreeMap::new();
            for cluster in &world.clusters {
                if let Some(zone) = cluster.labels.get("zone") {
                    *counts.entry(zone).or_insert(0) += i32::from(picks.contains_key(&cluster.name));
                }
            }
            prop_assert!(counts.values().max().unwrap_or(&0) - counts.values().min().unwrap_or(&0) <= 1, "{counts:?}");
        }
    }
}
