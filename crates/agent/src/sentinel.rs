//! Noticing that the connections to the member have died, without asking it for anything but Leases.
//!
//! A quiet watch looks like a dead one that a proxy holds open, until a bookmark fails to come after a minute. So one
//! short watch on a Lease, which must end on time, stands for all the long ones.

use fleetpost_api::names::SYSTEM_NAMESPACE;
use fleetpost_runtime::watch::{self, Config, Event};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::PartialObjectMeta;
use kube::{Api, Client};
use tokio::sync::watch::Sender;

const WATCH_SECONDS: u32 = 20;

#[derive(Default)]
pub struct Sentinel {
    alarm: Sender<()>,
}

impl Sentinel {
    /// Never returns.
    pub async fn stand(&self, member: &Client, lease: &str) {
        let leases = Api::namespaced(member.clone(), SYSTEM_NAMESPACE);
        let config = Config::default().fields(&watch::named(lease)).timeout(WATCH_SECONDS);
        self.follow(watch::watch::<PartialObjectMeta<Lease>>(leases, config)).await;
    }

    /// The alarm goes as this watch connects again, so that no other is older than the one that vouches for it.
    async fn follow<K>(&self, mut events: impl Stream<Item = Event<K>> + Unpin) {
        let mut was_cut_off = false;
        while let Some(event) = events.next().await {
            if was_cut_off && matches!(event, Event::Listing) {
                self.alarm.send_replace(());
            }
            // A refusal has come over a connection that works.
            was_cut_off = !matches!(event, Event::Failed { code: Some(_), .. });
        }
    }

    /// The events of the watch that `open` starts, and starts again at each alarm.
    pub fn guard<K: Send + 'static>(
        &self,
        open: impl Fn() -> BoxStream<'static, Event<K>> + Send + 'static,
    ) -> BoxStream<'static, Event<K>> {
        let start = (open(), open, self.alarm.subscribe(), false);
        let next = stream::unfold(start, |(mut events, open, mut alarm, mut is_watching)| async move {
            let event = tokio::select! {
                biased;
                // A watch that is listing or has failed has deadlines and pauses of its own.
                Ok(()) = alarm.changed(), if is_watching => {
                    events = open();
                    Event::Failed { code: None, cause: "the connection to the member may be dead".into() }
                }
                event = events.next() => event?,
            };
            match event {
                Event::Listed => {
                    alarm.mark_unchanged();
                    is_watching = true;
                }
                Event::Listing | Event::Failed { .. } => is_watching = false,
                Event::Present(_) | Event::Deleted(_) => {}
            }
            Some((event, (events, open, alarm, is_watching)))
        });
        next.boxed()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn events(words: &'static str) -> BoxStream<'static, Event<()>> {
        let event = |word| match word {
            "listing" => Event::Listing,
            "listed" => Event::Listed,
            code => Event::Failed { code: str::parse(code).ok(), cause: String::new() },
        };
        stream::iter(words.split(' ').map(event)).chain(stream::pending()).boxed()
    }

    #[test]
    fn a_settled_watch_starts_again_when_the_sentinel_has_lost_its_connection() {
        // What the guarded watch and then the sentinel's own have shown; whether the first starts again.
        let cases = [
            ("listing listed", "listing listed", false),
            ("listing listed", "listing listed silent listing", true),
            ("listing listed", "listing listed listing", true),
            ("listing listed", "listing listed 410 listing listed", false),
            ("listing listed", "listing 403 listing 403 listing", false),
            ("listing", "listing listed silent listing", false),
            ("listing listed 500", "listing listed silent listing", false),
        ];
        for (guarded, own, expected) in cases {
            let sentinel = Sentinel::default();
            let mut watch = sentinel.guard(move || events(guarded));
            let mut drain = || std::iter::from_fn(|| watch.next().now_or_never().flatten()).collect::<Vec<_>>();
            drain();
            assert!(sentinel.follow(events(own)).now_or_never().is_none());
            let shown = drain();
            let starts_again = matches!(shown[..], [Event::Failed { .. }, Event::Listing, Event::Listed]);
            assert!(if expected { starts_again } else { shown.is_empty() }, "{guarded}; {own}: {shown:?}");
        }
    }
}
