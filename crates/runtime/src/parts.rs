//! Reading a part from the hub.

use fleetpost_api::names::PARTS_NAMESPACE;
use fleetpost_api::part::{MAX_BYTES, PartRef, SECRET_KEY};
use k8s_openapi::api::core::v1::Secret;
use kube::api::GetParams;
use kube::{Api, Client};

use crate::client::status_code;

/// The part's gzip stream, yet to be checked against its digest.
pub async fn download(hub: &Client, part: &PartRef) -> kube::Result<Vec<u8>> {
    let secrets = Api::<Secret>::namespaced(hub.clone(), PARTS_NAMESPACE);
    let mut gzip = Vec::new();
    for name in &part.secrets {
        if gzip.len() <= MAX_BYTES {
            // A part never changes, so the API server's cache will do, if it has it yet.
            let data = match secrets.get_with(name, &GetParams::any()).await {
                Err(error) if status_code(&error) == Some(404) => secrets.get(name).await?.data,
                cached => cached?.data,
            };
            gzip.extend(data.and_then(|mut data| data.remove(SECRET_KEY)).unwrap_or_default().0);
        }
    }
    Ok(gzip)
}
