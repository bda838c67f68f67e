//! Which clusters placements pick. Most tests play the agents' part themselves, so they need only a hub.

use fleetpost_e2e::*;

use crate::site::{Site, TWINS, Twin};
use crate::web::pick_n;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const CPU: &str = "resources.kubernetes-fleet.io/available-cpu";

/// A hub whose members exist only as what their agents would write.
struct Hub(Fleet);

impl Hub {
    /// Each cluster is a name, a zone and its available CPU.
    fn with(clusters: &[(&str, &str, &str)]) -> Self {
        let hub = Self(Fleet::private(0));
        clusters.iter().for_each(|(name, zone, cpu)| hub.join(name, zone, cpu));
        hub
    }

    fn join(&self, name: &str, zone: &str, cpu: &str) {
        self.0.apply_member_cluster(name);
        self.edit(name, json!({"metadata": {"labels": {"zone": zone}}, "spec": {"heartbeatPeriodSeconds": 600}}));
        self.0.hub.wait_true("membercluster", name, "ReadyToJoin");
        self.beat(name);
        self.report(name, json!({"clusterId": name, "resourceUsage": {"available": {"cpu": cpu}}}));
        self.0.hub.wait_true("membercluster", name, "Healthy");
    }

    fn edit(&self, name: &str, patch: Value) {
        self.0.hub.patch("membercluster", name, patch);
    }

    fn report(&self, name: &str, status: Value) {
        self.0.hub.patch_status("memberreport", &format!("fleet-member-{name}/agent"), status);
    }

    fn beat(&self, name: &str) {
        let spec = json!({"holderIdentity": name, "renewTime": format!("{:.6}", jiff::Timestamp::now())});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "agent"}, "spec": spec});
        self.0.hub.apply_in(&format!("fleet-member-{name}"), lease);
    }

    fn silence(&self, name: &str) {
        self.edit(name, json!({"spec": {"heartbeatPeriodSeconds": 1}}));
        self.0.hub.wait("membercluster", name, |cluster| condition(cluster, "Healthy")["status"] != "True");
    }

    fn revive(&self, name: &str) {
        self.edit(name, json!({"spec": {"heartbeatPeriodSeconds": 600}}));
        self.beat(name);
    }

    /// One placement of each kind.
    fn place(&self, policy: Value) -> Pair<'_> {
        let pair = Pair(TWINS.map(|twin| Site::new(&self.0.hub, twin)));
        pair.edit(policy);
        pair
    }
}

struct Pair<'a>([Site<'a>; 2]);

impl Pair<'_> {
    #[track_caller]
    fn edit(&self, policy: Value) -> &Self {
        for site in &self.0 {
            site.place(json!({"policy": policy}));
        }
        self
    }

    #[track_caller]
    fn picks(&self, clusters: &[&str]) -> &Self {
        for site in &self.0 {
            site.wait_picks(clusters);
        }
        self
    }

    #[track_caller]
    fn rejects(&self, cluster: &str, why: &str) -> &Self {
        for site in &self.0 {
            site.hub.wait(site.kind, &site.name, |placement| {
                let mut rejections = items(&placement["status"]["rejectedClusters"]).iter();
                rejections.any(|found| found["clusterName"] == cluster && text(&found["message"]).contains(why))
            });
        }
        self
    }

    #[track_caller]
    fn is_unfulfilled(&self) {
        for site in &self.0 {
            site.wait_reason("Scheduled", "SchedulingPolicyUnfulfilled");
        }
    }
}

fn fixed(names: &[&str]) -> Value {
    json!({"placementType": "PickFixed", "clusterNames": names})
}

fn requiring(term: Value) -> Value {
    json!({"affinity": {"clusterAffinity": {REQUIRED: {"clusterSelectorTerms": [term]}}}})
}

fn preferring(term: Value) -> Value {
    json!({"affinity": {"clusterAffinity": {PREFERRED: [{"weight": 50, "preference": term}]}}})
}

fn labelled(key: &str, value: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {key: value}}})
}

fn cpu_above(bound: &str) -> Value {
    json!({"propertySelector": {"matchExpressions": [{"name": CPU, "operator": "Gt", "values": [bound]}]}})
}

#[test]
fn content_follows_the_picks_as_the_policy_is_edited() {
    let fleet = Fleet::shared();
    let sites = TWINS.map(|twin| Site::on_members(fleet, twin));
    let step = |policy: Value, colors: [&str; 3]| {
        sites.iter().for_each(|site| drop(site.place(json!({"policy": policy}))));
        sites.iter().for_each(|site| site.wait_values(fleet, "/data/color", &colors));
    };
    // Until every member has reported the namespace, a ResourcePlacement would settle for whichever was first.
    for member in &fleet.members {
        fleet.hub.wait("membercluster", &member.name, |found| {
            found["status"]["namespaces"][&sites[1].namespace].is_string()
        });
    }
    step(pick_n(1, json!({})), ["", "", "blue"]);
    let first = sites.each_ref().map(|site| uid(&site.settings(fleet.member(3))));
    step(pick_n(2, json!({})), ["", "blue", "blue"]);
    assert_eq!(sites.each_ref().map(|site| uid(&site.settings(fleet.member(3)))), first);

    step(pick_n(5, requiring(labelled("kubernetes-fleet.io/member-name", "member-1"))), ["blue", "", ""]);
    sites.iter().for_each(|site| drop(site.wait_reason("Scheduled", "SchedulingPolicyUnfulfilled")));
    step(pick_n(0, json!({})), ["", "", ""]);
}

#[test]
fn content_follows_a_fixed_list_of_clusters() {
    let fleet = Fleet::shared();
    for site in TWINS.map(|twin| Site::on_members(fleet, twin)) {
        site.place(json!({"policy": fixed(&["member-1", "member-2"])}));
        site.wait_values(fleet, "/data/color", &["blue", "blue", ""]);
        site.place(json!({"policy": fixed(&["member-2", "member-3"])}));
        site.wait_values(fleet, "/data/color", &["", "blue", "blue"]);
    }
}

#[test]
fn filters_and_scores_decide_the_picks() {
    let hub = Hub::with(&[("a", "x", "8"), ("b", "y", "2"), ("c", "y", "4500m"), ("d", "y", "1")]);
    let sorted = |order| preferring(json!({"propertySorter": {"name": CPU, "sortOrder": order}}));
    let ranked = hub.place(pick_n(2, sorted("Descending")));
    ranked.picks(&["a", "c"]).rejects("b", "ranked higher");
    ranked.edit(pick_n(2, sorted("Ascending"))).picks(&["b", "d"]);
    ranked.edit(pick_n(1, preferring(labelled("zone", "x")))).picks(&["a"]);
    let spread = json!({"topologySpreadConstraints": [{"topologyKey": "zone"}]});
    ranked.edit(pick_n(4, spread)).rejects("b", "maxSkew").picks(&["a", "c", "d"]).is_unfulfilled();

    hub.edit("a", json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}));
    // The condition is current once the hub has seen the taint.
    hub.0.hub.wait_true("membercluster", "a", "Healthy");
    let (skipping, tolerating) = (hub.place(json!({})), hub.place(json!({})));
    skipping.rejects("a", "taint gpu").picks(&["b", "c", "d"]);
    hub.place(fixed(&["a"])).picks(&["a"]);
    tolerating.picks(&["b", "c", "d"]);
    tolerating.edit(json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]})).picks(&["a", "b", "c", "d"]);
    hub.edit("a", json!({"spec": {"taints": null}}));
    skipping.picks(&["a", "b", "c", "d"]);
}

#[test]
fn a_cluster_is_picked_once_it_qualifies_and_stays_until_it_leaves() {
    let hub = Hub::with(&[("a", "x", "8"), ("b", "y", "8"), ("c", "x", "1"), ("d", "x", "8")]);
    hub.silence("d");
    hub.0.apply_member_cluster("unjoined");
    let named = hub.place(fixed(&["d", "e", "unjoined"]));
    named.rejects("d", "silent").rejects("e", "not a member").rejects("unjoined", "join").picks(&[]).is_unfulfilled();

    let mut term = cpu_above("4");
    json_patch::merge(&mut term, &labelled("zone", "x"));
    let pairs = [hub.place(requiring(term.clone())), hub.place(pick_n(9, requiring(term.clone())))];
    let all_pick = |clusters: &[&str]| pairs.iter().for_each(|pair| _ = pair.picks(clusters));
    all_pick(&["a"]);
    hub.edit("b", json!({"metadata": {"labels": {"zone": "x"}}}));
    all_pick(&["a", "b"]);
    hub.report("c", json!({"resourceUsage": {"available": {"cpu": "16"}}}));
    all_pick(&["a", "b", "c"]);
    hub.revive("d");
    all_pick(&["a", "b", "c", "d"]);

    hub.edit("a", json!({"metadata": {"labels": {"zone": null}}}));
    hub.edit("b", json!({"spec": {"taints": [{"key": "cordon", "effect": "NoSchedule"}]}}));
    hub.silence("c");
    hub.join("e", "x", "8");
    all_pick(&["a", "b", "c", "d", "e"]);
    named.picks(&["d", "e"]);
    hub.0.hub.delete("membercluster", "d");
    all_pick(&["a", "b", "c", "e"]);

    // An edit judges every pick again, but does not hold silence against one.
    pairs[0].edit(requiring(labelled("zone", "x"))).picks(&["c", "e"]);
}

#[test]
fn a_namespace_decides_where_its_placements_may_go() {
    let hub = Hub::with(&[("a", "x", "1"), ("b", "x", "1"), ("c", "y", "1")]);
    let site = Site::new(&hub.0.hub, Twin::Namespaced);
    let report = |cluster: &str, namespace: &str| {
        hub.report(cluster, json!({"namespaces": [namespace]}));
        hub.0.hub.wait("membercluster", cluster, |found| found["status"]["namespaces"][namespace].is_string());
    };
    report("a", &site.namespace);
    report("b", "other");
    report("c", &site.namespace);
    site.place(json!({"policy": pick_n(3, json!({}))}));
    site.wait_picks(&["a", "c"]);
    site.wait_reason("Scheduled", "SchedulingPolicyUnfulfilled");
    report("b", &site.namespace);
    site.wait_picks(&["a", "b", "c"]);

    let limit = |selector: Value| {
        let annotations = json!({"fleetpost.dev/cluster-selector": selector});
        hub.0.hub.patch("namespace", &site.namespace, json!({"metadata": {"annotations": annotations}}));
    };
    limit(json!("zone in (x)"));
    site.wait_picks(&["a", "b"]);
    limit(Value::Null);
    site.wait_picks(&["a", "b", "c"]);
}
