//! Leader election.

use fleetpost_e2e::*;

use crate::replica::{Replica, file, path, read_json, sample};
use crate::site::{Site, Twin};

fn recolor(fleet: &Fleet, site: &Site, color: &str) {
    fleet.hub.patch("configmap", &format!("{}/settings", site.namespace), json!({"data": {"color": color}}));
    site.wait_values(fleet, "/data/color", &[color]);
}

#[test]
fn a_standby_takes_over_from_a_stopped_or_frozen_leader_whose_late_write_is_mended() {
    let fleet = Fleet::private(1);
    let site = Site::new(&fleet.hub, Twin::Cluster);
    site.place(json!({}));
    site.wait_values(&fleet, "/data/color", &["blue"]);
    let leaders = [fleet.controller(), fleet.agent(1)];
    let leases = || {
        let lease = |cluster: &Cluster, name| cluster.get("lease", &format!("fleet-system/{name}"))["spec"].clone();
        [lease(&fleet.hub, "fleetpost-hub"), lease(fleet.member(1), "fleetpost-agent-member-1")]
    };

    // A process that is started again has no Lease to wait out.
    for leader in &leaders {
        leader.kill();
        leader.start();
        assert!(!leader.log().contains("standing by"));
    }

    let hub_kubeconfig = path(&fleet.sandbox.members[0].hub_kubeconfig);
    let kubeconfig = file(&fleet, read_json(&fleet.sandbox.members[0].cluster.fleetpost_kubeconfig));
    let link = Proxy::insert(&kubeconfig);
    let agent =
        ["agent", "--kubeconfig", path(&kubeconfig), "--hub-kubeconfig", hub_kubeconfig, "--cluster-name=member-1"];
    let standbys = [
        Replica::spawn(&fleet, &["hub", "--kubeconfig", path(&fleet.sandbox.hub.fleetpost_kubeconfig)], &[]),
        Replica::spawn(&fleet, &agent, &[]),
    ];
    for standby in &standbys {
        standby.wait_ready();
        assert_eq!(sample(&standby.get("/metrics"), "fleetpost_leader"), Some(0.0));
    }

    // A deleted Lease goes back to its holder.
    let before = leases();
    fleet.hub.delete("lease", "fleet-system/fleetpost-hub");
    assert_eq!(
        fleet.hub.wait_exists("lease", "fleet-system/fleetpost-hub")["spec"]["holderIdentity"],
        before[0]["holderIdentity"]
    );

    for (number, (leader, standby)) in leaders.iter().zip(&standbys).enumerate() {
        assert!(leader.stop().success());
        // It gives up after two seconds, which a busy machine may take.
        let is_released = leases()[number]["holderIdentity"] != before[number]["holderIdentity"];
        assert!(is_released || leader.log().contains("cannot release the leader Lease"));
        standby.wait_metric("fleetpost_leader", |leads| leads == 1.0);
    }
    recolor(&fleet, &site, "green");

    // The agent freezes with a write on its way.
    leaders.iter().for_each(Service::start);
    link.set(Weather::Delaying("/configmaps/settings?"));
    fleet.hub.patch("configmap", &format!("{}/settings", site.namespace), "data: {color: late}");
    eventually("a write to be on its way", || link.delayed(), |delayed| *delayed == 1);
    standbys.iter().for_each(|standby| standby.process.pause());
    for leader in &leaders {
        let leads = || sample(&leader.http_get("/metrics").1, "fleetpost_leader");
        eventually("a frozen leader to be replaced", leads, |leads| *leads == Some(1.0));
    }
    recolor(&fleet, &site, "red");
    fleet.hub.wait_ready(site.kind, &site.name);

    let mark = fleet.mark(fleet.member(1));
    link.set(Weather::Clear);
    let writes = || fleet.writes(fleet.member(1), mark).into_iter().filter(|write| write.name == "settings");
    let codes = || writes().map(|write| write.code).collect::<Vec<_>>();
    eventually("the late write to land, and be mended", codes, |codes| *codes == [200, 200]);
    site.wait_values(&fleet, "/data/color", &["red"]);
    let mends = || sample(&leaders[1].http_get("/metrics").1, "fleetpost_agent_actions_total{action=\"mend\"");
    eventually("a mend to be counted", mends, |mends| *mends == Some(1.0));

    for standby in &standbys {
        standby.process.resume();
        eventually("the old leader to exit", || standby.process.exit_status(), Option::is_some);
        assert!(standby.process.log().contains("lost the Lease"), "{}", standby.process.log());
    }
    assert_eq!(codes(), [200, 200]);
    assert_eq!(site.settings(fleet.member(1))["data"]["color"], "red");
}
