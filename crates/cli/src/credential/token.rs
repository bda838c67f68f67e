//! What a bearer token says of itself. Only the hub can verify it.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use fleetpost_api::names::{MEMBER_ACCOUNT, member_namespace};
use serde_json::Value;

#[derive(Clone)]
pub struct Token {
    pub text: String,
    /// In seconds since 1970.
    pub issued: i64,
    pub expires: i64,
    subject: Value,
    account_uid: Value,
}

impl Token {
    /// Nothing, unless it is a JSON Web Token that expires.
    pub fn parse(text: &str) -> Option<Self> {
        let claims: Value =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(text.split('.').nth(1)?).ok()?).ok()?;
        Some(Self {
            text: text.to_owned(),
            issued: claims["iat"].as_i64()?,
            expires: claims["exp"].as_i64()?,
            subject: claims["sub"].clone(),
            account_uid: claims["kubernetes.io"]["serviceaccount"]["uid"].clone(),
        })
    }

    /// Whether it is of the account that `fleetpost join` makes for `cluster`, which may ask for tokens of its own.
    pub fn is_renewable(&self, cluster: &str) -> bool {
        self.subject == format!("system:serviceaccount:{}:{MEMBER_ACCOUNT}", member_namespace(cluster))
    }

    /// Whether it was renewed from `first`, rather than from the credential of an earlier join.
    pub fn succeeds(&self, first: &Self) -> bool {
        self.account_uid == first.account_uid && self.issued >= first.issued
    }

    pub fn validity(&self) -> Range<i64> {
        self.issued..self.expires
    }

    pub fn lifetime(&self) -> i64 {
        self.expires.saturating_sub(self.issued)
    }

    /// Early, so that most of its life is left for an outage.
    pub fn is_due(&self, now: i64) -> bool {
        now.saturating_sub(self.issued) >= self.lifetime() / 7
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn token(uid: &str, issued: i64) -> Token {
        let claims = json!({
            "iat": issued,
            "exp": issued + 700,
            "sub": "system:serviceaccount:fleet-member-eu:fleetpost-member",
            "kubernetes.io": {"serviceaccount": {"uid": uid}},
        });
        Token::parse(&format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))).unwrap()
    }

    #[test]
    fn a_token_is_renewed_after_a_seventh_of_its_life_and_gives_way_to_a_new_join() {
        let renewed = token("a", 1000);
        assert!(renewed.is_renewable("eu") && !renewed.is_renewable("us"));
        assert!(!renewed.is_due(1099) && renewed.is_due(1100));
        assert!(renewed.succeeds(&token("a", 1)) && renewed.succeeds(&token("a", 1000)));
        assert!(!renewed.succeeds(&token("a", 1001)) && !renewed.succeeds(&token("b", 1)));
    }

    #[test]
    fn other_tokens_are_left_as_they_are() {
        for text in ["", "opaque", "a.b.c", "e30.e30.e30", "e30.W10.e30"] {
            assert!(Token::parse(text).is_none(), "{text}");
        }
    }
}
