//! Reading a part from the hub.

use fleetpost_api::names::PARTS_NAMESPACE;
use fleetpost_api::part::{MAX_BYTES, PartRef, SECRET_KEY};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

/// The part's gzip stream, yet to be checked against its digest.
pub async fn download(hub: &Client, part: &PartRef) -> kube::Result<Vec<u8>> {
    let secrets = Api::<Secret>::namespaced(hub.clone(), PARTS_NAMESPACE);
    let mut gzip = Vec::new();
    for name in &part.secrets {
        if gzip.len() <= MAX_BYTES {
            let data = secrets.get(name).await?.data;
            gzip.extend(data.and_then(|mut data| data.remove(SECRET_KEY)).unwrap_or_default().0);
        }
    }
    Ok(gzip)
}
