//! A group's dead letters.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::answer;
use super::call::Call;
use super::groups::spell_key;
use crate::api::args;
use crate::api::json::{Writer, integer};
use crate::consume::{Letter, ListLetters, Selection};
use crate::error::{Error, Result};

#[derive(Serialize, ToSchema)]
struct DeadLetters {
    letters: Vec<DeadLetter>,
    /// Present where there is a next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
    /// All of the group's letters that are neither redriven nor discarded, selected or not.
    waiting: u64,
}

#[derive(Serialize, ToSchema)]
struct DeadLetter {
    /// Its partition and offset in the dead-letter topic, as `0:42`.
    id: String,
    /// Where the record came from. Null where the letter's headers do not say.
    origin: Option<Origin>,
    key: Option<String>,
    /// Present, as `base64`, where the key is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    key_encoding: Option<&'static str>,
    attempts: Option<u32>,
    reason: String,
    /// When the letter was written, in milliseconds since the epoch.
    timestamp: Option<i64>,
}

#[derive(Serialize, ToSchema)]
struct Origin {
    topic: String,
    partition: i32,
    offset: i64,
}

impl From<Letter> for DeadLetter {
    fn from(Letter { id, origin, attempts, reason, payload }: Letter) -> Self {
        let origin = origin.map(|(at, offset)| Origin { topic: at.topic.to_string(), partition: at.partition, offset });
        let ((key, key_encoding), timestamp) = (spell_key(payload.key()), payload.timestamp_ms());
        Self { id: id.to_string(), origin, key, key_encoding, attempts, reason, timestamp }
    }
}

/// List the dead letters that are neither redriven nor discarded
#[utoipa::path(
    get, path = "/v1/groups/{group}/dead-letters", tag = "groups",
    params(
        ("reason_contains" = Option<String>, Query, min_length = 1, description = "Only those whose reason has this text."),
        ("since" = Option<String>, Query, description = "Only those written from this time on."),
        ("until" = Option<String>, Query, description = "Only those written before this time."),
        ("max_letters" = Option<u32>, Query, minimum = 1, description = "100 by default."),
        ("cursor" = Option<String>, Query, description = "From the last page."),
    ),
    responses((status = 200, description = "A page of letters.", body = DeadLetters)),
)]
pub async fn list_dead_letters(mut call: Call) -> Result<Writer> {
    let (request, group) = (from_query(&call)?, call.group().await?);
    let page = call.gateway().dead_letters(&call.caller, &group, request).await?;
    let letters = page.letters.into_iter().map(DeadLetter::from).collect();
    Ok(answer(&DeadLetters { letters, cursor: page.cursor, waiting: page.waiting }))
}

fn from_query(call: &Call) -> Result<ListLetters> {
    let [reason_contains, others @ ..] =
        call.parameters(["reason_contains", "since", "until", "max_letters", "cursor"])?;
    let unescape = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    // A plus sign is a space only here, since a time's zone has one that people do not escape.
    let reason_contains = reason_contains.map(|text| unescape(&text.replace('+', " ")));
    let [since, until, max_letters, cursor] = others.map(|text| text.map(unescape));
    let max_letters = max_letters.map(|text| text.parse()).transpose();
    let max_letters = max_letters.map_err(|_| Error::invalid("max_letters: expected a whole number"))?;
    Ok(ListLetters { selection: args::selection(None, reason_contains, since, until)?, cursor, max_letters })
}

/// RFC 3339, milliseconds since the epoch, or a time ago such as `-1h`.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected an RFC 3339 time, milliseconds since the epoch, or a time ago such as \"-1h\"")]
#[schema(as = Time)]
enum TimeField {
    Text(String),
    #[serde(deserialize_with = "integer")]
    Milliseconds(i64),
}

/// A letter must match every selector that is given.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"reason_contains": "timeout", "dry_run": true})))]
struct LetterSelection {
    ids: Option<Vec<String>>,
    reason_contains: Option<String>,
    /// Letters written from this time on.
    since: Option<TimeField>,
    /// Letters written before this time.
    until: Option<TimeField>,
    /// Only counts them.
    dry_run: Option<bool>,
}

impl LetterSelection {
    fn read(self) -> Result<(Selection, bool)> {
        let text = |time| match time {
            TimeField::Text(text) => text,
            TimeField::Milliseconds(milliseconds) => milliseconds.to_string(),
        };
        let selection = args::selection(self.ids, self.reason_contains, self.since.map(text), self.until.map(text))?;
        Ok((selection, self.dry_run.unwrap_or(false)))
    }
}

#[derive(Serialize, ToSchema)]
struct RedriveResponse {
    /// How many dead letters were redriven, or would be.
    redriven: u64,
    /// Present where selected letters go on waiting, since their headers name no record that the group can have had.
    #[serde(skip_serializing_if = "Option::is_none")]
    undeliverable: Option<u64>,
    /// Present where they were written to their topics as copies, which other readers see.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    copied: bool,
}

/// Deliver dead letters to the group again
///
/// Without a selector it takes all that wait. A letter is redriven once, so a second call finds nothing to do.
#[utoipa::path(
    post, path = "/v1/groups/{group}/redrive", tag = "groups",
    request_body = Option<LetterSelection>,
    responses((status = 200, description = "The group will get their records.", body = RedriveResponse)),
)]
pub async fn redrive(mut call: Call) -> Result<Writer> {
    let (body, group): (LetterSelection, _) = (call.json().await?, call.group().await?);
    let (selection, dry_run) = body.read()?;
    let passed = call.gateway().redrive(&call.caller, &group, selection, dry_run).await?;
    let undeliverable = Some(passed.undeliverable).filter(|&letters| letters > 0);
    Ok(answer(&RedriveResponse { redriven: passed.letters, undeliverable, copied: passed.copied }))
}

#[derive(Serialize, ToSchema)]
struct DiscardResponse {
    /// How many dead letters were discarded, or would be.
    discarded: u64,
}

/// Give up on dead letters
///
/// It needs a selector. The letters stay in their topic, and are no longer listed or redriven.
#[utoipa::path(
    post, path = "/v1/groups/{group}/discard", tag = "groups",
    request_body = LetterSelection,
    responses((status = 200, description = "They wait no longer.", body = DiscardResponse)),
)]
pub async fn discard(mut call: Call) -> Result<Writer> {
    let (body, group): (LetterSelection, _) = (call.json().await?, call.group().await?);
    let (selection, dry_run) = body.read()?;
    let passed = call.gateway().discard(&call.caller, &group, selection, dry_run).await?;
    Ok(answer(&DiscardResponse { discarded: passed.letters }))
}
