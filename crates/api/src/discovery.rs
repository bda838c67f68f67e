//! Why a kind could not be looked up. The runtime finds that out, and the core decides on it.

#[derive(Clone, Debug, thiserror::Error)]
pub enum ResolveError {
    #[error("the cluster does not serve the kind {kind} in {api_version}")]
    UnknownKind { api_version: String, kind: String },
    /// Says nothing about whether the kind exists.
    #[error("discovery of {api_version} failed: {cause}")]
    Unavailable { api_version: String, cause: String },
}
