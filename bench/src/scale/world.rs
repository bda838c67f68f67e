//! A real hub, and real agents in this process, each on a simulated member.

use std::time::Duration;

use anyhow::{Result, ensure};
use fleetpost_runtime::process::Probes;
use fleetpost_sandbox::{Fleet, Rest};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::task::JoinHandle;

use super::observer::Observer;
use super::simulated;
use super::workload::{self, CONFIG_MAP};
use crate::manifests::new_stamp;
use crate::{at_a_time, fleet_options};

pub struct World {
    members: Vec<Member>,
    groups: usize,
    placements: Observer,
    runs: Observer,
    pub fleet: Fleet,
}

struct Member {
    name: String,
    group: usize,
    cluster: simulated::Cluster,
    agent: JoinHandle<()>,
}

impl Drop for Member {
    fn drop(&mut self) {
        self.agent.abort();
    }
}

/// A namespace of content on the hub, and the placement of the same name.
pub struct App {
    pub name: String,
    /// None is every member.
    pub group: Option<usize>,
    stamp: String,
}

impl World {
    pub async fn start(members: usize, groups: usize) -> Result<Self> {
        // Each agent holds several connections.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

        let fleet = Fleet::start(&fleet_options(0)?).await?;
        let joins = (0..members).map(|index| {
            let position = (index / groups) as f64 / members.div_ceil(groups) as f64;
            join(&fleet, format!("member-{index}"), index % groups, position)
        });
        let members = at_a_time(32, joins).await?;
        fleet.hub.admin.apply(&workload::strategy()).await?;
        let placements = Observer::start(fleet.hub.admin.client(), "ClusterResourcePlacement", "Ready");
        let runs = Observer::start(fleet.hub.admin.client(), "ClusterStagedUpdateRun", "Succeeded");
        Ok(Self { members, groups, placements, runs, fleet })
    }

    pub fn hub(&self) -> &Rest {
        &self.fleet.hub.admin
    }

    pub fn placement_count(&self) -> usize {
        self.placements.count()
    }

    /// Puts content on the hub, for the groups in turn.
    pub async fn app_for_group(&self, turn: usize) -> Result<App> {
        self.app(Some(turn % self.groups)).await
    }

    pub async fn app(&self, group: Option<usize>) -> Result<App> {
        let app = App { name: format!("app-{}", new_stamp()), group, stamp: new_stamp() };
        for object in workload::content(&app.name, &app.stamp) {
            self.hub().apply(&object).await?;
        }
        Ok(app)
    }

    /// Times a new placement until it is Ready.
    pub async fn place(&self, app: &App) -> Result<Duration> {
        self.place_expecting(app, |_| &app.stamp).await
    }

    pub async fn place_with_overrides(&self, app: &App) -> Result<Duration> {
        self.hub().apply(&workload::override_per_cluster(&app.name)).await?;
        crate::calm().await;
        self.place_expecting(app, |member| &member.name).await
    }

    async fn place_expecting<'a>(&'a self, app: &App, stamp: impl Fn(&'a Member) -> &'a str) -> Result<Duration> {
        let placement = workload::placement(&app.name, app.group);
        let time = self.placements.time(&app.name, self.hub().apply(&placement)).await?;
        self.check(app, stamp).map(|()| time)
    }

    pub async fn edit(&self, app: &mut App) -> Result<()> {
        app.stamp = new_stamp();
        self.hub().apply(&workload::config_map(&app.name, &app.stamp)).await.map(drop)
    }

    /// Hands the placement over to staged runs, and gives the next one something to ship.
    pub async fn prepare_run(&self, app: &mut App) -> Result<()> {
        let external = json!({"spec": {"strategy": {"type": "External", "rollingUpdate": null}}});
        self.hub().patch("crp", &app.name, &external).await?;
        self.fleet.wait_true("crp", &app.name, "ClusterResourcePlacementScheduled").await?;
        self.edit(app).await
    }

    /// Times a new staged run until it has succeeded.
    pub async fn run(&self, app: &App) -> Result<Duration> {
        ensure!(
            !self.picked(app).any(|member| member.cluster.holds(&app.name, CONFIG_MAP, &app.stamp)),
            "{} was shipped without a run",
            app.name
        );
        let name = format!("run-{}", new_stamp());
        let time = self.runs.time(&name, self.hub().apply(&workload::run(&name, &app.name))).await?;
        self.check(app, |_| &app.stamp).map(|()| time)
    }

    fn picked(&self, app: &App) -> impl Iterator<Item = &Member> + use<'_> {
        let group = app.group;
        self.members.iter().filter(move |member| group.is_none_or(|group| group == member.group))
    }

    /// A time counts only if the hub's word was true.
    fn check<'a>(&'a self, app: &App, stamp: impl Fn(&'a Member) -> &'a str) -> Result<()> {
        self.picked(app).try_for_each(|member| {
            let holds = member.cluster.holds(&app.name, CONFIG_MAP, stamp(member));
            ensure!(holds, "the hub reports {} as done, but {} lacks its content", app.name, member.name);
            Ok(())
        })
    }
}

async fn join(fleet: &Fleet, name: String, group: usize, position: f64) -> Result<Member> {
    let hub = fleetpost_sandbox::client(&fleet.hub_credential(&name).await?).await?;
    fleet.hub.admin.apply(&workload::member_cluster(&name, group, position)).await?;
    fleet.wait_true("membercluster", &name, "ReadyToJoin").await?;

    let cluster = simulated::Cluster::new();
    let agent = tokio::spawn(run_agent(name.clone(), cluster.client(), hub));
    let member = Member { name, group, cluster, agent };
    fleet.wait_true("membercluster", &member.name, "Joined").await?;
    Ok(member)
}

async fn run_agent(name: String, member: kube::Client, hub: kube::Client) {
    let options = fleetpost_agent::Options { cluster_name: name.clone() };
    if let Err(error) = fleetpost_agent::run(member, hub, options, Probes::default()).await {
        eprintln!("the agent of {name} stopped: {error:#}");
    }
}
