//! `[listeners]` and `[callers.NAME]`: who may call, how they prove it, and what each may do.

use std::path::PathBuf;

use regex_syntax::hir::literal::Extractor;
use serde::Deserialize;

use super::{Address, Config, TopicPattern};

/// For the REST and gRPC listeners. TLS is for TCP only, and its files are read again when they change.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listeners {
    pub socket_mode: SocketMode,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// The authorities that callers' certificates come from.
    pub client_ca_file: Option<PathBuf>,
    /// Lets tokens reach an address beyond loopback without TLS, for where a service mesh encrypts the way there.
    pub allow_cleartext: bool,
}

/// A Unix socket's permissions. The default admits the gateway's user and group, whatever the umask.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct SocketMode(pub u32);

impl Default for SocketMode {
    fn default() -> Self {
        Self(0o660)
    }
}

impl TryFrom<String> for SocketMode {
    type Error = &'static str;

    /// The zero is required because TOML's `0o660` arrives as `432`, which is a mode too.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let digits = text.trim().strip_prefix('0').filter(|digits| digits.len() == 3);
        let mode = digits.and_then(|digits| u32::from_str_radix(digits, 8).ok());
        mode.map(Self).ok_or(r#"expected a zero and three octal digits, in quotes, such as "0660""#)
    }
}

/// What is not listed is refused.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CallerConfig {
    /// One token a line, so that an old and a new one can overlap.
    pub token_file: Option<PathBuf>,
    /// DNS names, URIs or common names, of which its certificate must have one.
    pub certificate_names: Vec<String>,
    pub write: Names,
    pub read: Names,
    pub groups: Names,
    /// The topics that it may create by a call.
    pub create: Names,
}

/// Whole names, and starts of names followed by `*`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Names(Vec<String>);

impl TryFrom<Vec<String>> for Names {
    type Error = &'static str;

    fn try_from(names: Vec<String>) -> Result<Self, Self::Error> {
        let sound = |name: &String| !name.is_empty() && !name.strip_suffix('*').unwrap_or(name).contains('*');
        let all_sound = names.iter().all(sound);
        all_sound
            .then_some(Self(names))
            .ok_or(r#"expected names, or starts of names with one * at the end: "orders.*""#)
    }
}

impl Names {
    pub fn has(&self, name: &str) -> bool {
        self.has_all_starting(name) || self.0.iter().any(|own| own == name)
    }

    /// Whether it has every name that the pattern matches or ever could. It errs towards no.
    pub fn covers(&self, pattern: &TopicPattern) -> bool {
        let starts = regex_syntax::parse(pattern.as_str()).map(|parsed| Extractor::new().extract(&parsed));
        let Some(starts) = starts.as_ref().ok().and_then(|starts| starts.literals()) else {
            return self.has_all_starting("");
        };
        starts.iter().all(|start| {
            let text = String::from_utf8_lossy(start.as_bytes());
            if start.is_exact() { self.has(&text) } else { self.has_all_starting(&text) }
        })
    }

    /// The entries that have no `*`.
    pub fn whole(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str).filter(|name| !name.ends_with('*'))
    }

    fn has_all_starting(&self, text: &str) -> bool {
        self.0.iter().filter_map(|own| own.strip_suffix('*')).any(|start| text.starts_with(start))
    }
}

impl Config {
    pub(super) fn check_access(&self, faults: &mut Vec<String>) {
        let mut refuse = |broken: bool, fault: &str| faults.extend(broken.then(|| fault.to_owned()));
        let Listeners { certificate_file, key_file, client_ca_file, allow_cleartext, .. } = &self.listeners;
        let (tls, mutual) = (certificate_file.is_some(), client_ca_file.is_some());
        refuse(tls != key_file.is_some(), "[listeners] certificate_file and key_file go together");
        refuse(mutual && !tls, "[listeners] client_ca_file needs certificate_file and key_file");
        refuse(
            mutual && self.callers.values().all(|caller| caller.certificate_names.is_empty()),
            "[listeners] client_ca_file admits nobody by itself; give a [callers.NAME] its certificate_names",
        );
        for (key, address) in [("http", &self.http), ("grpc", &self.grpc)] {
            let beyond = format!("{key}: {address} is not a loopback address");
            let open = "anyone who reached it could use Kafka as this gateway; use 127.0.0.1 or unix:PATH, or declare \
                        [callers.NAME]";
            refuse(!address.is_local() && self.callers.is_empty(), &format!("{beyond}, and {open}"));
            let clear = "tokens would cross the network in the clear; set listeners.certificate_file and key_file, or \
                         listeners.allow_cleartext where a service mesh encrypts";
            let exposed = !address.is_local() && !self.callers.is_empty() && !tls && !allow_cleartext;
            refuse(exposed, &format!("{beyond}, and {clear}"));
        }
        let sockets_only = [&self.http, &self.grpc].iter().all(|address| matches!(address, Address::Unix(_)));
        refuse(tls && sockets_only, "[listeners] TLS is for TCP, and both http and grpc are Unix sockets");

        for (name, caller) in &self.callers {
            let mut refuse = |broken: bool, fault: &str| refuse(broken, &format!("[callers.{name}] {fault}"));
            let certified = !caller.certificate_names.is_empty();
            refuse(!certified && caller.token_file.is_none(), "needs token_file or certificate_names");
            refuse(certified && !mutual, "certificate_names needs listeners.client_ca_file");
            for (other, earlier) in self.callers.range::<String, _>(..name) {
                let shared = earlier.certificate_names.iter().any(|it| caller.certificate_names.contains(it));
                refuse(shared, &format!("shares one of its certificate_names with [callers.{other}]"));
            }
            for (group, config) in
                self.groups.iter().filter(|(it, _)| caller.groups.whole().any(|own| own == it.as_str()))
            {
                let readable = config.topics.iter().all(|topic| caller.read.has(topic.as_str()))
                    && config.topic_pattern.as_ref().is_none_or(|pattern| caller.read.covers(pattern));
                refuse(
                    !readable,
                    &format!("has group {group}, so `read` must have every topic that the group can consume"),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::TopicName;

    fn names(list: &[&str]) -> Names {
        list.iter().map(|name| (*name).to_owned()).collect::<Vec<_>>().try_into().unwrap()
    }

    #[test]
    fn a_pattern_is_covered_only_if_no_name_could_escape() {
        let read = names(&["orders.*", "a", "b"]);
        for (pattern, covered) in [
            (r"orders\..*", true),
            (r"^orders\.(eu|us)-\d+$", true),
            (r"a|b|orders\.x", true),
            (r"orders.*", false),
            (r"(?i)orders\..*", false),
            (r"orders\..*|payroll", false),
            (r"(orders\.)?x", false),
            (r"a+", false),
            (r".*", false),
        ] {
            let parsed = TopicPattern::try_from(pattern.to_owned()).unwrap();
            assert_eq!(read.covers(&parsed), covered, "{pattern}");
            assert!(names(&["*"]).covers(&parsed), "{pattern}");
        }
    }

    #[test]
    fn a_covered_pattern_matches_no_name_outside_the_list() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts = ["a", "b", "ab", ".", "a*", "b?", "(a|b)", "|", "[ab]+", "(ab){1,20}", "^", "$", r"\b"];
        let spell = |bits: u32| format!("{bits:b}")[1..].replace('0', "a").replace('1', "b");
        let topics: Vec<_> = (2..128).map(|bits| TopicName::new(&spell(bits)).unwrap()).collect();
        let (read, mut covered) = (names(&["ab*", "a", "bb"]), 0);
        for _ in 0..500 {
            let text: String = (0..random.usize(1..5)).map(|_| random.choice(parts).unwrap()).collect();
            let pattern = TopicPattern::try_from(text.clone()).unwrap();
            if read.covers(&pattern) {
                covered += 1;
                assert!(topics.iter().all(|topic| !pattern.matches(topic) || read.has(topic.as_str())), "{text}");
            }
        }
        assert!(covered > 20, "{covered}");
    }
}
