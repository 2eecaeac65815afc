//! The top of the page: what needs attention, the worst first.

use std::time::Duration;

use maud::{Markup, html};

use super::groups::anchor;
use super::html::{counted, excerpt, printable, rate, time, whose};
use crate::api::metrics::Refusals;
use crate::consume::{GroupState, GroupStatus, Scope};
use crate::gateway::Overview;

const MOST_ITEMS: usize = 12;

/// An earlier refusal is only in the table further down.
const RECENT: Duration = Duration::from_secs(300);

pub fn render(overview: &Overview, refusals: &[Refusals]) -> Markup {
    let mut items = Vec::new();
    items.extend(overview.outage.iter().map(|outage| (Scope::Gateway, printable(&outage.to_string()))));
    for topic in overview.topics.iter().filter(|topic| topic.failed_per_second > 0.0) {
        let failing = html! { a href="#producing" { "Writes" } " to " (topic.topic) " fail, " (rate(topic.failed_per_second)) " a second" };
        items.push((Scope::Gateway, failing));
    }
    items.extend(overview.outbox.iter().map(|text| (Scope::Gateway, html! { "Outbox: " (printable(text)) })));
    for look in [trouble, pause, full_partitions, stuck, dead_letters] {
        for group in &overview.groups {
            // An outage is every group's trouble, and is said once.
            let found = look(group).filter(|(_, text)| items.first().is_none_or(|first| first.1.0 != text.0));
            let link = html! { a href={ "#" (anchor(&group.name)) } { bdi { (group.name) } } };
            items.extend(found.map(|(scope, text)| (scope, html! { (link) ": " (text) })));
        }
    }
    for it in refusals.iter().filter(|it| it.last.elapsed() < RECENT) {
        let refused = html! {
            a href="#refused" { (counted(it.count, "refused call")) } " of " (it.call) " with " (it.reason)
            ", the last " (time(it.last.elapsed())) " ago"
        };
        items.push((Scope::Gateway, refused));
    }
    html! {
        section #attention .needed[!items.is_empty()] {
            @if items.is_empty() { h2.good { "Nothing needs attention" } } @else { h2.bad { "Needs attention" } }
            ul { @for (scope, item) in items.iter().take(MOST_ITEMS) { li { (whose(*scope)) span { (item) } } } }
            @if items.len() > MOST_ITEMS { p.note { (items.len() - MOST_ITEMS) " more are further down." } }
        }
    }
}

/// Whether the group's section belongs among the first.
pub fn is_needed(group: &GroupStatus) -> bool {
    [trouble, pause, full_partitions, stuck, dead_letters].iter().any(|look| look(group).is_some())
}

type Finding = Option<(Scope, Markup)>;

fn trouble(group: &GroupStatus) -> Finding {
    Some((Scope::Gateway, printable(group.trouble.as_ref()?)))
}

fn pause(group: &GroupStatus) -> Finding {
    let Some(pause) = &group.group_pause else {
        return (group.state == GroupState::Paused).then(|| (Scope::Gateway, html! { "paused" }));
    };
    let ago_ms = jiff::Timestamp::now().as_millisecond().saturating_sub(pause.since_ms).max(0);
    let ago = time(Duration::from_millis(ago_ms as u64));
    Some((Scope::Group, html! { "paused " (ago) " ago by " bdi { (excerpt(&pause.by)) } }))
}

fn full_partitions(group: &GroupStatus) -> Finding {
    let full = group.partitions.iter().filter(|it| it.state.is_full()).count();
    // Any backlog fills the memory, so only records that do not move make that news.
    (full > 0 && !group.stuck.is_empty()).then(|| (Scope::Gateway, html! { (counted(full as u64, "full partition")) }))
}

fn stuck(group: &GroupStatus) -> Finding {
    let (oldest, is_more) = (group.stuck.first()?, group.stuck.len() == GroupStatus::MOST_STUCK);
    let text = html! {
        @if is_more { "at least " } (counted(group.stuck.len() as u64, "stuck record")) ", the oldest for " (time(oldest.age))
        @if let Some(reason) = &oldest.last_reason { ": " bdi { (excerpt(reason)) } }
    };
    Some((Scope::Gateway, text))
}

fn dead_letters(group: &GroupStatus) -> Finding {
    let waiting = group.dead_letters.filter(|&waiting| waiting > 0)?;
    Some((Scope::Group, html! { (counted(waiting, "dead letter")) " to redrive or discard" }))
}
