//! Reading, applying, comparing and deleting one object.

use fleetpost_core::member::compare::{self, Comparing, Disclosure};
use fleetpost_core::member::desired::Desired;
use fleetpost_core::member::live::{Live, Served};
use fleetpost_core::member::planner::{Action, Outcome, Target, Write};
use fleetpost_core::member::refusal::{Class, Refusal};
use fleetpost_core::member::{MANAGER, fields};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::{JSON, Member, Request, kinds};

const APPLY: &str = "application/apply-patch+yaml";
const MERGE: &str = "application/merge-patch+json";

/// Nothing if the API server says that there is no such object.
fn unless_absent<T>(result: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    match result {
        Err(refusal) if matches!(refusal.class, Class::NoObject | Class::NoNamespace) => Ok(None),
        result => result.map(Some),
    }
}

fn parse(target: &Target, json: String) -> Result<Live, Refusal> {
    Live::parse(json, &target.served).map_err(|cause| Refusal::new(Class::Denied, cause))
}

impl Member {
    pub async fn perform(&self, target: &Target, action: &Action) -> Result<Outcome, Refusal> {
        match action {
            Action::Read => {
                let found = unless_absent(self.send(self.request(target, Method::GET, "")).await)?;
                Ok(Outcome::Read(found.map(|(_, json)| parse(target, json)).transpose()?))
            }
            Action::Write(write) => self.write(target, write).await,
            Action::Compare { desired, full, disclosure } => self.compare(target, desired, *full, *disclosure).await,
            Action::Delete { live, replacement } => self.delete(target, live, replacement.as_deref()).await,
            Action::Survey { live, deleted } => self.survey(target, live, deleted).await.map(Outcome::Surveyed),
            Action::Diagnose(live) => Ok(Outcome::Diagnosed(self.diagnose(target, live).await)),
        }
    }

    fn request<'a>(&self, target: &'a Target, method: Method, query: &str) -> Request<'a> {
        let Target { id, served, account } = target;
        let url = self.url(served, id.namespace.as_deref(), &id.name) + query;
        Request { method, url, account: account.as_ref(), ..Request::default() }
    }

    async fn patch(
        &self,
        target: &Target,
        form: &'static str,
        options: &str,
        body: &Value,
    ) -> Result<(StatusCode, String), Refusal> {
        // An apply always refuses unknown fields. Strict would only parse it again, for duplicates that cannot be there.
        let validation = if form == APPLY { "Ignore" } else { "Strict" };
        let query = format!("?fieldManager={MANAGER}&fieldValidation={validation}{options}");
        let request = self.request(target, Method::PATCH, &query);
        self.send(Request { body: Some((form, body)), is_secret: target.id.is("", "Secret"), ..request }).await
    }

    async fn write(&self, target: &Target, write: &Write) -> Result<Outcome, Refusal> {
        let mut body = write.body();
        let options = if write.force { "&force=true" } else { "" };
        let mut applied = self.patch(target, APPLY, options, &body).await;
        if applied.as_ref().is_err_and(|refusal| refusal.class == Class::StrategyClash)
            && let Some(patch) = write.live.as_ref().and_then(|_| strategy_patch(&body))
        {
            self.patch(target, MERGE, "", &patch).await?;
            body["metadata"].as_object_mut().map(|metadata| metadata.remove("resourceVersion"));
            applied = self.patch(target, APPLY, options, &body).await;
        }
        let (code, json) = applied?;
        let mut live = parse(target, json)?;
        let created = code == StatusCode::CREATED;
        if let Some(handover) = (!created && live.may_be_shared()).then(|| fields::handover(&live.object())).flatten() {
            live = parse(target, self.patch(target, MERGE, "", &handover).await?.1)?;
        }
        Ok(Outcome::Written { live, created })
    }

    /// Reads the object afresh, so that nothing is shown that the placement's account may not see.
    async fn compare(
        &self,
        target: &Target,
        desired: &Desired,
        full: bool,
        disclosure: Disclosure,
    ) -> Result<Outcome, Refusal> {
        let served = Served { version: desired.named.version.clone(), ..Served::clone(&target.served) };
        let target = &Target { served: served.into(), ..target.clone() };
        let read = self.request(target, Method::GET, "");
        let Some(live) = unless_absent(self.get::<Value>(read).await)? else {
            return Ok(Outcome::Compared(compare::missing()));
        };
        let manifest = desired.manifest(Some(&live));
        let mut body = manifest.clone();
        body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        let dry_run = match self.patch(target, APPLY, "&force=true&dryRun=All", &body).await {
            Ok((_, json)) => serde_json::from_str(&json).ok(),
            Err(refusal) if matches!(refusal.class, Class::Unreachable | Class::Stale) => return Err(refusal),
            Err(_) => None,
        };
        Ok(Outcome::Compared(
            Comparing { manifest: &manifest, live: &live, disclosure }.differences(dry_run.as_ref(), full),
        ))
    }

    async fn delete(&self, target: &Target, live: &Live, replacement: Option<&Desired>) -> Result<Outcome, Refusal> {
        if let Some(replacement) = replacement {
            self.try_creating(target, replacement).await?;
        }
        // The version makes sure that nobody has put a hold on it since we looked.
        let preconditions = json!({"uid": live.uid, "resourceVersion": live.resource_version});
        let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
        let request = Request { body: Some((JSON, &options)), ..self.request(target, Method::DELETE, "") };
        let answer = unless_absent(self.get::<Value>(request).await)?;
        Ok(Outcome::Deleted { gone: answer.is_none_or(|answer| answer["kind"] == "Status") })
    }

    /// A dry run, which fails unless only the old object stands in the way.
    async fn try_creating(&self, target: &Target, desired: &Desired) -> Result<(), Refusal> {
        let collection = self.collection(&kinds::for_client(&target.served), target.id.namespace.as_deref());
        let request = Request {
            method: Method::POST,
            url: format!("{collection}?dryRun=All&fieldValidation=Strict"),
            account: target.account.as_ref(),
            body: Some((JSON, &desired.manifest(None))),
            is_secret: target.id.is("", "Secret"),
            accept: None,
        };
        let is_only_the_old_one = |refusal: &Refusal| {
            refusal.class == Class::Stale
                || ["exceeded quota", "already allocated", "does not support dry run"]
                    .iter()
                    .any(|text| refusal.message.contains(text))
        };
        match self.send(request).await {
            Err(refusal) if !is_only_the_old_one(&refusal) => Err(refusal),
            _ => Ok(()),
        }
    }
}

/// Changes the strategy's type and clears the `rollingUpdate` that the API server filled in, which no apply can.
fn strategy_patch(manifest: &Value) -> Option<Value> {
    let field = ["strategy", "updateStrategy"].into_iter().find(|field| manifest["spec"][field]["type"].is_string())?;
    let strategy = &manifest["spec"][field];
    strategy["rollingUpdate"].is_null().then(|| {
        let strategy = json!({"type": strategy["type"], "rollingUpdate": null});
        json!({"metadata": {"uid": manifest["metadata"]["uid"]}, "spec": {field: strategy}})
    })
}
