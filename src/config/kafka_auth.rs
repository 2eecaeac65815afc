//! `[kafka_auth]`: how the gateway and the brokers prove themselves to each other.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::Deserialize;

use super::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mechanism {
    Plain,
    #[serde(rename = "scram-sha-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
    /// OAUTHBEARER, with tokens from the client credentials grant.
    #[serde(alias = "oauthbearer")]
    Oidc,
    AwsMskIam,
}

/// Every file is read again when it changes. Not `Debug`, since it holds secrets.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaAuth {
    /// On once anything else here is set, so that no password travels in the clear by omission.
    pub tls: Option<bool>,
    /// The authorities that the brokers' certificates come from. `None` is the system's.
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub mechanism: Option<Mechanism>,
    /// Under `oidc`, these four are the client's id and secret.
    #[serde(alias = "client_id")]
    pub username: Option<String>,
    #[serde(alias = "client_id_file")]
    pub username_file: Option<PathBuf>,
    #[serde(alias = "client_secret")]
    pub password: Option<String>,
    #[serde(alias = "client_secret_file")]
    pub password_file: Option<PathBuf>,
    pub token_url: Option<String>,
    /// The authorities for `token_url`. `None` is the system's.
    pub token_ca_file: Option<PathBuf>,
    pub scope: Option<String>,
    pub audience: Option<String>,
    /// SASL extensions, which go to the broker beside the token.
    pub extensions: BTreeMap<String, String>,
    /// `None` is the region in the brokers' names.
    pub region: Option<String>,
}

impl KafkaAuth {
    pub fn is_set(&self) -> bool {
        *self != Self::default()
    }

    pub fn uses_tls(&self) -> bool {
        self.tls.unwrap_or_else(|| self.is_set())
    }
}

impl Config {
    /// MSK's brokers are named like `b-1.orders.abc123.c2.kafka.eu-west-1.amazonaws.com`.
    pub fn aws_region(&self) -> Option<&str> {
        let named = || self.brokers.split_once(".amazonaws.com")?.0.rsplit('.').next();
        self.kafka_auth.region.as_deref().or_else(named)
    }

    pub(super) fn check_kafka_auth(&self, faults: &mut Vec<String>) {
        let auth = &self.kafka_auth;
        let mut refuse = |broken: bool, fault: &str| faults.extend(broken.then(|| format!("[kafka_auth] {fault}")));
        refuse(self.demo && auth.is_set(), "cannot be used with demo, whose mock takes no credentials");
        refuse(auth.certificate_file.is_some() != auth.key_file.is_some(), "certificate_file and key_file go together");
        let has_certificates = auth.ca_file.is_some() || auth.certificate_file.is_some();
        refuse(!auth.uses_tls() && has_certificates, "tls = false leaves no use for ca_file or certificate_file");

        let (oidc, msk) = (auth.mechanism == Some(Mechanism::Oidc), auth.mechanism == Some(Mechanism::AwsMskIam));
        let logs_in = auth.mechanism.is_some() && !msk;
        let [user, password] = if oidc { ["client_id", "client_secret"] } else { ["username", "password"] };
        for (key, text, file) in
            [(user, &auth.username, &auth.username_file), (password, &auth.password, &auth.password_file)]
        {
            let given = usize::from(text.is_some()) + usize::from(file.is_some());
            refuse(logs_in && given != 1, &format!("this mechanism needs one of {key} and {key}_file"));
            refuse(
                !logs_in && given > 0,
                &format!("{key} needs mechanism plain, scram-sha-256, scram-sha-512 or oidc"),
            );
            let unusable = text.as_ref().is_some_and(|text| text.is_empty() || text.contains('\0'));
            refuse(unusable, &format!("{key} is empty or has a NUL in it"));
        }

        let for_oidc = [&auth.token_url, &auth.scope, &auth.audience].iter().any(|value| value.is_some())
            || auth.token_ca_file.is_some()
            || !auth.extensions.is_empty();
        refuse(for_oidc && !oidc, "token_url, token_ca_file, scope, audience and extensions need mechanism oidc");
        refuse(
            oidc && !auth.token_url.as_deref().is_some_and(keeps_secrets),
            "oidc needs a token_url: https, or http to a loopback address, with no user name in it",
        );
        // RFC 7628's grammar.
        for (name, value) in &auth.extensions {
            let sound = !name.is_empty() && name != "auth" && name.bytes().all(|byte| byte.is_ascii_alphabetic());
            refuse(!sound, &format!("extensions: {name:?} must be letters only, and not `auth`"));
            let printable = value.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
            refuse(!printable, &format!("extensions: the value of {name:?} must be printable ASCII"));
        }

        refuse(auth.region.is_some() && !msk, "region needs mechanism aws-msk-iam");
        let is_region =
            |it: &str| !it.is_empty() && it.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        refuse(msk && !self.aws_region().is_some_and(is_region), "aws-msk-iam needs a region, such as eu-west-1");
    }
}

pub(super) fn keeps_secrets(url: &str) -> bool {
    let Ok(url) = url.parse::<http::Uri>() else { return false };
    let Some(site) = url.authority().filter(|site| !site.as_str().contains('@')) else { return false };
    let address = site.host().trim_matches(['[', ']']).parse::<IpAddr>();
    let local = address.map_or_else(|_| site.host().eq_ignore_ascii_case("localhost"), |it| it.is_loopback());
    url.scheme_str() == Some("https") || url.scheme_str() == Some("http") && local
}
