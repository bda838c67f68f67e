//! `fleetpost join`. Every object has a fixed name, so it can be repeated, and a repeat issues a fresh credential.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleetpost_api::condition;
use fleetpost_api::kinds::MEMBER_CLUSTER;
use fleetpost_api::member::{HEALTHY, JOINED, MemberCluster, READY_TO_JOIN};
use fleetpost_api::names::{MEMBER_ACCOUNT, annotation, label, member_namespace};
use fleetpost_core::labels;
use fleetpost_runtime::{client, write};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, Config, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::install::{self, Installer};
use super::{Member, Members, clusters, duration, holder, roster};
use crate::credential::{self, FIRST_SECRET};
use crate::output::{self, Exit, Tone};

/// An API server goes on accepting a token for ten seconds after it last verified it.
const REVOCATION_LAG: Duration = Duration::from_secs(11);

#[derive(clap::Args)]
pub struct Args {
    /// The hub's address as members reach it; by default the one in its kubeconfig
    #[arg(long, value_name = "URL")]
    hub_url: Option<http::Uri>,
    /// The certificate authority of that address; by default the one in the hub's kubeconfig
    #[arg(long, value_name = "FILE")]
    hub_ca: Option<PathBuf>,
    /// Labels for the MemberCluster, which placements select by
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',')]
    labels: Vec<(String, String)>,
    /// The agent's image. Without it, an agent that is already installed is left as it is
    #[arg(long)]
    image: Option<String>,
    /// Install no agent, because Helm or a GitOps tool will
    #[arg(long, conflicts_with = "image")]
    credential_only: bool,
    /// How long a credential lasts. An agent that is cut off for longer must be joined again
    #[arg(long, value_name = "DURATION", default_value = "168h", value_parser = duration)]
    credential_lifetime: Duration,
    /// Give the name to this cluster although another has it, and revoke the other's credential
    #[arg(long)]
    replace: bool,
    /// Prepare the hub, and print the member's manifests, credential included, instead of applying them
    #[arg(long)]
    print: bool,
    /// Return without waiting for the agent
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    members: Members,
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    labels::check_key(key).and(labels::check_value(value)).map(|()| (key.to_owned(), value.to_owned()))
}

struct Join<'a> {
    args: &'a Args,
    hub: Client,
    /// The hub, as a kubeconfig's cluster.
    address: Value,
    /// The name that each cluster has, or is being given.
    names: Mutex<HashMap<String, String>>,
}

#[tokio::main]
pub async fn run(args: Args) -> Result<Exit> {
    ensure!(
        !args.print || args.members.members.len() == 1,
        "--print takes one member, since each has its own credential"
    );
    ensure!(args.credential_lifetime >= Duration::from_secs(600), "--credential-lifetime must be at least 10m");
    let config = args.members.hub.config().await?;
    let address = address(&args, &config)?;
    let hub = client::connect(config, "cli")?;
    let members = roster(&hub).await?;
    let names = members.iter().filter_map(|member| Some((holder(member)?.clone(), member.name_any()))).collect();
    let join = Join { args: &args, hub, address, names: Mutex::new(names) };
    args.members
        .for_each(async |member| if args.print { join.print(member).await } else { join.join(member).await })
        .await
}

fn address(args: &Args, hub: &Config) -> Result<Value> {
    let url = args.hub_url.as_ref().unwrap_or(&hub.cluster_url);
    ensure!(url.scheme_str() == Some("https"), "the hub's address {url} is not https: give --hub-url");
    let certificates = match &args.hub_ca {
        Some(path) => {
            let context = || format!("reading the certificates in {}", path.display());
            let mut blocks = pem::parse_many(std::fs::read(path).with_context(context)?).with_context(context)?;
            blocks.retain(|block| block.tag() == "CERTIFICATE");
            ensure!(!blocks.is_empty(), "{} holds no certificate", path.display());
            blocks
        }
        None if hub.accept_invalid_certs => {
            bail!("the hub's kubeconfig does not verify its certificate: give --hub-ca")
        }
        None => hub.root_cert.iter().flatten().map(|der| pem::Pem::new("CERTIFICATE", der.clone())).collect(),
    };
    let mut cluster = json!({"server": url.to_string()});
    if !certificates.is_empty() {
        cluster["certificate-authority-data"] = json!(ByteString(pem::encode_many(&certificates).into()));
    }
    if let Some(name) = hub.tls_server_name.as_ref().filter(|_| args.hub_url.is_none()) {
        cluster["tls-server-name"] = json!(name);
    }
    Ok(cluster)
}

impl Join<'_> {
    async fn join(&self, member: &Member) -> Result<String> {
        let (args, name) = (self.args, &member.name);
        let reached = args.members.reach(member).await?;
        let known_as = self.names.lock().entry(reached.id.clone()).or_insert_with(|| name.clone()).clone();
        ensure!(known_as == *name, "this cluster has already joined as {known_as}; to rename it, make it leave first");
        let installs = match install::installer(&reached.client).await? {
            Installer::Nobody => !args.credential_only,
            Installer::Join => args.image.is_some(),
            Installer::Another if args.image.is_none() => false,
            Installer::Another => bail!("something else installed this agent, so change its image there"),
        };
        let (manifests, _) = self.enrol(name, Some(&reached.id), installs).await?;
        install::apply(&reached.client, &manifests).await?;
        if args.no_wait || args.credential_only {
            return Ok(format!("{name} has its credential\n"));
        }
        args.members.wait(async || self.awaited_agent(name).await).await?;
        Ok(format!("{name} joined\n"))
    }

    async fn print(&self, Member { name, .. }: &Member) -> Result<String> {
        let (manifests, expires) = self.enrol(name, None, !self.args.credential_only).await?;
        output::remark(Tone::Plain, "note", format!("this holds a credential; apply it on {name} before {expires}"));
        manifests.iter().map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(object)?))).collect()
    }

    /// Prepares the hub. Returns what the member needs, and when the credential in that expires.
    async fn enrol(&self, name: &str, cluster_id: Option<&str>, with_agent: bool) -> Result<(Vec<Value>, Timestamp)> {
        let member = self.register(name, cluster_id).await?;
        self.args.members.wait(async || self.awaited_rights(&member).await).await?;
        install::apply(&self.hub, &account(name)).await?;
        let token = credential::issue(&self.hub, name, self.args.credential_lifetime.as_secs().try_into()?).await?;
        let kubeconfig = credential::kubeconfig(&self.address, &json!({"token": token.text})).to_string();
        let mut manifests = vec![
            install::namespace(),
            credential::secret(FIRST_SECRET, &[("name", name), ("kubeconfig", &kubeconfig)]),
        ];
        if with_agent {
            manifests.extend(install::agent(self.args.image.as_deref())?);
        }
        Ok((manifests, Timestamp::from_second(token.expires)?))
    }

    async fn register(&self, name: &str, cluster_id: Option<&str>) -> Result<MemberCluster> {
        let (clusters, namespace) = (clusters(&self.hub), member_namespace(name));
        let mut wanted = json!({
            "apiVersion": MEMBER_CLUSTER.api_version(),
            "kind": MEMBER_CLUSTER.name,
            "metadata": {"name": name, "labels": BTreeMap::from_iter(self.args.labels.clone())},
            "spec": {"identity": {"kind": "ServiceAccount", "namespace": namespace, "name": MEMBER_ACCOUNT}},
        });
        if cluster_id.is_some() {
            wanted["metadata"]["annotations"][annotation::CLUSTER_ID] = json!(cluster_id);
        }
        let Some(existing) = clusters.get_opt(name).await? else {
            return Ok(clusters.create(&PostParams::default(), &serde_json::from_value(wanted)?).await?);
        };

        let identity = &existing.spec.identity;
        let has_our_identity = (&*identity.kind, identity.namespace.as_ref(), &*identity.name)
            == ("ServiceAccount", Some(&namespace), MEMBER_ACCOUNT);
        let is_anothers = match cluster_id {
            Some(id) => holder(&existing).is_some_and(|holder| holder != id),
            None => self.args.replace,
        };
        if !self.args.replace {
            ensure!(!is_anothers, "another cluster has this name; if this one takes its place, add --replace");
            ensure!(
                has_our_identity,
                "its MemberCluster names the {} {}; to give it a new identity, add --replace",
                identity.kind,
                identity.name
            );
        }
        if is_anothers {
            wanted["metadata"]["annotations"][annotation::CLUSTER_ID] = json!(cluster_id);
        }
        wanted["metadata"]["uid"] = json!(existing.metadata.uid);
        wanted["metadata"]["annotations"][annotation::WITHDRAW] = Value::Null;
        wanted["spec"]["identity"]["apiGroup"] = Value::Null;
        let member = clusters.patch(name, &PatchParams::default(), &Patch::Merge(wanted)).await?;
        if is_anothers {
            self.unbind(&namespace, cluster_id.is_some()).await?;
        }
        Ok(member)
    }

    /// The binding and the account go with the namespace, which the hub makes again. Labels and taints stay.
    async fn unbind(&self, namespace: &str, successor_is_known: bool) -> Result<()> {
        let accounts = Api::<ServiceAccount>::namespaced(self.hub.clone(), namespace);
        // The name will go to whoever reports first, and that must not be the old cluster.
        if !successor_is_known && let Some(account) = accounts.get_opt(MEMBER_ACCOUNT).await? {
            write::delete(&accounts, &account.metadata).await?;
            tokio::time::sleep(REVOCATION_LAG).await;
        }
        let namespaces = Api::<Namespace>::all(self.hub.clone());
        let Some(old) = namespaces.get_opt(namespace).await? else { return Ok(()) };
        if old.metadata.deletion_timestamp.is_none() {
            write::delete(&namespaces, &old.metadata).await?;
        }
        let standing = async || {
            let is_old = namespaces.get_opt(namespace).await?.is_some_and(|found| found.uid() == old.uid());
            Ok(is_old.then(|| format!("the hub's namespace {namespace} to be deleted")))
        };
        self.args.members.wait(standing).await
    }

    async fn awaited_rights(&self, member: &MemberCluster) -> Result<Option<String>> {
        let name = member.name_any();
        let namespace = Api::<Namespace>::all(self.hub.clone()).get_opt(&member_namespace(&name)).await?;
        let has_namespace = namespace.is_some_and(|namespace| {
            namespace.metadata.deletion_timestamp.is_none()
                && namespace.labels().get(label::MEMBER_UID) == member.metadata.uid.as_ref()
        });
        let status = clusters(&self.hub).get(&name).await?.status.unwrap_or_default();
        let is_ready = has_namespace && condition::is(&status.conditions, READY_TO_JOIN, true);
        Ok((!is_ready).then(|| "the hub to prepare the member's namespace; is `fleetpost hub` running?".to_owned()))
    }

    async fn awaited_agent(&self, name: &str) -> Result<Option<String>> {
        let conditions = clusters(&self.hub).get(name).await?.status.unwrap_or_default().conditions;
        if let Some(refusal) = condition::find(&conditions, JOINED).filter(|joined| joined.status == "False") {
            return Err(anyhow!(refusal.message.clone()));
        }
        Ok((!condition::is(&conditions, HEALTHY, true)).then(|| {
            format!(
                "the agent. See its pod in the member's fleet-system: it must pull its image (--image) and reach {} (--hub-url)",
                self.address["server"]
            )
        }))
    }
}

/// The member's account on the hub, and its right to renew its own token. The hub grants the rest.
fn account(cluster: &str) -> [Value; 3] {
    let (rbac, namespace) = ("rbac.authorization.k8s.io", member_namespace(cluster));
    let metadata = json!({"namespace": namespace, "name": MEMBER_ACCOUNT});
    let renew = json!({
        "apiGroups": [""], "resources": ["serviceaccounts/token"], "resourceNames": [MEMBER_ACCOUNT], "verbs": ["create"],
    });
    [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({"apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": metadata, "rules": [renew]}),
        json!({
            "apiVersion": format!("{rbac}/v1"),
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": rbac, "kind": "Role", "name": MEMBER_ACCOUNT},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": MEMBER_ACCOUNT}],
        }),
    ]
}
