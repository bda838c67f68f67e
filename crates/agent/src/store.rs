//! The inventory's pages as Secrets in the member's fleet-system.

use std::collections::HashMap;

use fleetpost_api::ObjectMeta;
use fleetpost_api::names::{INVENTORY_TYPE, SYSTEM_NAMESPACE};
use fleetpost_core::member::inventory::{Inventory, Page, SECRET_PREFIX};
use fleetpost_core::part::{self, PartError};
use fleetpost_runtime::client::{describe, status_code};
use fleetpost_runtime::write;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client};

const CONTENT: &str = "content";
const DIGEST: &str = "digest";

/// The resource version of each page that exists.
pub type Versions = HashMap<u32, String>;

pub enum SaveError {
    /// Another agent has written the page, or an earlier write of ours went through unanswered.
    Conflict,
    /// Someone has deleted the page.
    Missing(String),
    Other(String),
}

fn secrets(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), SYSTEM_NAMESPACE)
}

pub async fn load(client: &Client) -> Result<(Inventory, Versions), String> {
    let pages = secrets(client).list(&ListParams::default().fields(&format!("type={INVENTORY_TYPE}"))).await;
    let (mut inventory, mut versions) = (Inventory::default(), Versions::new());
    for secret in pages.map_err(|error| describe(&error))? {
        let name = secret.metadata.name.unwrap_or_default();
        let Some(number) = name.strip_prefix(SECRET_PREFIX).and_then(|number| number.parse().ok()) else { continue };
        let field = |key| secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[][..], |bytes| &bytes.0);
        match part::decode(field(CONTENT), &String::from_utf8_lossy(field(DIGEST))) {
            Ok(page) => inventory.load(number, page),
            Err(error @ PartError::UnknownFormat(_)) => return Err(format!("the Secret {name}: {error}")),
            Err(error) => {
                tracing::error!(secret = name, cause = %error, "skipping a page of the inventory; its objects count as adopted");
                inventory.reserve(number);
            }
        }
        versions.insert(number, secret.metadata.resource_version.unwrap_or_default());
    }
    Ok((inventory, versions))
}

/// Returns the page's new version, or nothing if it was empty and has been deleted.
pub async fn save(
    client: &Client,
    number: u32,
    page: Page,
    version: Option<String>,
) -> Result<Option<String>, SaveError> {
    let name = format!("{SECRET_PREFIX}{number}");
    let metadata = ObjectMeta { name: Some(name.clone()), resource_version: version, ..ObjectMeta::default() };
    let exists = metadata.resource_version.is_some();
    let refused = |error: kube::Error| match status_code(&error) {
        Some(409) => SaveError::Conflict,
        Some(404) => SaveError::Missing(describe(&error)),
        _ => SaveError::Other(describe(&error)),
    };
    if page.is_empty() {
        return if exists {
            write::delete(&secrets(client), &metadata).await.map(|()| None).map_err(refused)
        } else {
            Ok(None)
        };
    }
    let encoded = part::encode(&page).map_err(|error| SaveError::Other(error.to_string()))?;
    let content = encoded.slices().map_err(|error| SaveError::Other(error.to_string()))?.concat();
    let data =
        [(CONTENT, content), (DIGEST, encoded.digest.into_bytes())].map(|(key, bytes)| (key.into(), ByteString(bytes)));
    let secret = Secret { metadata, type_: Some(INVENTORY_TYPE.into()), data: Some(data.into()), ..Secret::default() };
    let saved = match exists {
        true => secrets(client).replace(&name, &PostParams::default(), &secret).await,
        false => secrets(client).create(&PostParams::default(), &secret).await,
    };
    Ok(saved.map_err(refused)?.metadata.resource_version)
}
