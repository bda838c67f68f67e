//! Asking the API server what the author of a request may do.

use std::collections::HashMap;
use std::sync::Arc;

use fleetpost_core::admission::authority::{Need, Right};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

use super::review::Refusal;

const AT_ONCE: usize = 16;

/// Lives for one request, so a revoked right is never remembered.
pub struct Author<'a> {
    reviews: Api<SubjectAccessReview>,
    user: &'a UserInfo,
    answers: Mutex<HashMap<Right, Arc<OnceCell<bool>>>>,
    in_flight: Semaphore,
}

impl<'a> Author<'a> {
    pub fn new(client: &Client, user: &'a UserInfo) -> Self {
        Self { reviews: Api::all(client.clone()), user, answers: Mutex::default(), in_flight: Semaphore::new(AT_ONCE) }
    }

    /// Refuses the request unless the needs of an object in `namespace` are met. An administrator costs one review:
    /// `needs` is not even worked out.
    pub async fn require(
        &self,
        namespace: Option<&str>,
        needs: impl Future<Output = Result<Vec<Need>, Refusal>>,
    ) -> Result<(), Refusal> {
        if self.holds(Right::everything(namespace)).await? {
            return Ok(());
        }
        let refusals = futures::future::try_join_all(needs.await?.into_iter().map(|need| self.refusal(need))).await?;
        let refusals: Vec<_> = refusals.into_iter().flatten().collect();
        if refusals.is_empty() { Ok(()) } else { Err(Refusal::Forbidden(refusals)) }
    }

    async fn refusal(&self, need: Need) -> kube::Result<Option<String>> {
        let mut missing = Vec::new();
        for option in &need.options {
            let lacked = |right: Right| async move { Ok((!self.holds(right.clone()).await?).then_some(right)) };
            let answers = stream::iter(option.clone()).map(lacked).buffered(AT_ONCE);
            match std::pin::pin!(answers.try_filter_map(futures::future::ok::<_, kube::Error>)).try_next().await? {
                Some(right) => missing.push(right),
                None => return Ok(None),
            }
        }
        Ok(Some(need.refusal(self.user.username.as_deref().unwrap_or_default(), &missing)))
    }

    async fn holds(&self, right: Right) -> kube::Result<bool> {
        let answer = self.answers.lock().entry(right.clone()).or_default().clone();
        answer.get_or_try_init(|| self.ask(right)).await.copied()
    }

    async fn ask(&self, Right { verb, group, resource, url, namespace, name }: Right) -> kube::Result<bool> {
        let UserInfo { username, uid, groups, extra } = self.user.clone();
        let mut spec = SubjectAccessReviewSpec { user: username, uid, groups, extra, ..Default::default() };
        if url.is_some() {
            spec.non_resource_attributes = Some(NonResourceAttributes { path: url, verb: Some(verb) });
        } else {
            let mut path = resource.splitn(2, '/').map(str::to_owned);
            spec.resource_attributes = Some(ResourceAttributes {
                verb: Some(verb),
                group: Some(group),
                resource: path.next(),
                subresource: path.next(),
                namespace,
                name,
                ..Default::default()
            });
        }
        let _turn = self.in_flight.acquire().await;
        let review =
            self.reviews.create(&PostParams::default(), &SubjectAccessReview { spec, ..Default::default() }).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}
