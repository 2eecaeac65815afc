//! The push API: the gateway POSTs a group's records to the application, and settles them by its answers.

mod app;
mod app_backoff;
mod request;
mod response;
mod token;

use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Apis, Meter, produce_error};
use crate::config::{Config, Push};
use crate::consume::{Batch, BatchSize, Receipt, Reject, Release, Retry, Settlement, StreamEvent, Subscribe};
use crate::error::{Reason, Result};
use crate::gateway::{Caller, Gateway, Produce};
use crate::record::{GroupName, Record};
use crate::telemetry::trace::{Operation, Span, TraceContext};
use app::App;
use app_backoff::{AppBackoff, LONGEST_WAIT};
use response::AppResponse;
use token::Token;

/// What a lease has beyond the timeout, so that it outlasts a call and the wait that may follow.
const LEASE_MARGIN: Duration = Duration::from_secs(10);

fn pushed(config: &Config) -> impl Iterator<Item = (&GroupName, &Push)> {
    config.groups.iter().filter_map(|(name, group)| Some((name, group.push.as_ref()?)))
}

/// What is wrong with the token files.
pub fn faults(config: &Config) -> Vec<String> {
    pushed(config).filter_map(|(group, settings)| Token::new(group, settings).err()).collect()
}

/// One for each group that has `push`.
pub fn pushers(apis: &Apis) -> Result<Vec<Pusher>> {
    let config = apis.gateway.config();
    let pusher = |(group, settings): (&GroupName, &Push)| {
        Ok(Pusher {
            gateway: apis.gateway.clone(),
            group: group.clone(),
            settings: settings.clone(),
            app: App::new(config, group, settings)?,
            app_backoff: Mutex::default(),
            ignored_reply: Once::new(),
        })
    };
    pushed(config).map(pusher).collect()
}

pub struct Pusher {
    gateway: Arc<Gateway>,
    group: GroupName,
    settings: Push,
    app: App,
    app_backoff: Mutex<AppBackoff>,
    ignored_reply: Once,
}

impl Pusher {
    /// Runs until the gateway stops.
    pub async fn run(self) {
        let Some(token) = &self.app.token else { return self.consume().await };
        tokio::select! {
            () = self.consume() => {}
            () = token.keep_current() => {}
        }
    }

    async fn consume(&self) {
        let mut last_trouble = None;
        loop {
            match self.subscribe().await {
                Err(error) if error.reason == Reason::ShuttingDown => return,
                Err(error) if last_trouble.replace(error.reason) != Some(error.reason) => {
                    tracing::warn!(group = %self.group, %error, "push cannot consume, and keeps trying");
                }
                Err(_) => {}
                Ok(()) => last_trouble = None,
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn subscribe(&self) -> Result<()> {
        let Push { concurrency, max_records, timeout, .. } = self.settings;
        let replying = self.settings.reply_topic.as_ref().map(|_| self.gateway.config().producer.delivery_timeout);
        let request = Subscribe {
            size: BatchSize { max_records: Some(max_records), ..BatchSize::default() },
            window_records: Some(concurrency.saturating_mul(max_records)),
            window_bytes: Some(concurrency << 20),
            window_batches: Some(concurrency),
            lease: Some(timeout + replying.unwrap_or_default() + LEASE_MARGIN),
            ..Subscribe::default()
        };
        let mut subscription = self.gateway.subscribe(&Caller::trusted(), &self.group, request).await?;
        let settler = subscription.settler();
        let mut calls = FuturesUnordered::new();
        let outcome = loop {
            tokio::select! {
                biased;
                // If a settlement cannot be queued, the group has ended, which the subscription reports.
                Some(settlement) = calls.next() => drop(settler.settle(settlement)),
                event = subscription.next(), if calls.len() < concurrency => match event {
                    Ok(Some(StreamEvent::Batch(batch))) => calls.push(self.deliver(batch)),
                    Ok(Some(_)) => {}
                    ended => break ended.map(drop),
                },
            }
        };
        while let Some(settlement) = calls.next().await {
            drop(settler.settle(settlement));
        }
        subscription.close();
        outcome
    }

    async fn deliver(&self, batch: Batch) -> Settlement {
        let quiet = self.app_backoff.lock().quiet_for();
        if let Some(wait) = quiet {
            return release_after(batch.receipt, wait).await;
        }
        let (span, trace) = self.trace(&batch);
        // A record's own receipt blames it by name, where a batch's blames none of its records in particular.
        let (lone, receipt) = match &batch.records[..] {
            [record] => (true, record.receipt),
            _ => (false, batch.receipt),
        };
        let meter = Meter::push();
        let answer = self.call(batch, trace).await;
        meter.end(answer.failure());
        if let Some((mut span, failure)) = span.zip(answer.failure()) {
            span.fail(failure);
        }
        let dead_letters = || self.gateway.config().group(&self.group).dead_letter_topic.is_some();
        match answer {
            AppResponse::Done | AppResponse::Replied(..) => {
                self.app_backoff.lock().handle_success(&self.group);
                Settlement { ack: vec![receipt], ..Settlement::default() }
            }
            AppResponse::Dropped(reason) | AppResponse::Refused(reason) if lone && dead_letters() => {
                Settlement { reject: vec![Reject { receipt, reason: Some(reason) }], ..Settlement::default() }
            }
            AppResponse::Dropped(_) if lone => Settlement { ack: vec![receipt], ..Settlement::default() },
            AppResponse::NotReady { cause, retry_after } => {
                let wait = self.app_backoff.lock().handle_not_ready(&self.group, &cause, retry_after);
                release_after(receipt, wait).await
            }
            // A batch comes again in halves, until the record that is dropped is alone.
            AppResponse::Failed(reason) | AppResponse::Dropped(reason) | AppResponse::Refused(reason) => Settlement {
                retry: vec![Retry { receipt, delay: None, reason: Some(reason) }],
                ..Settlement::default()
            },
        }
    }

    /// Any reply has been written when this returns.
    async fn call(&self, batch: Batch, trace: Option<TraceContext>) -> AppResponse {
        let (config, mut headers) = (self.gateway.config(), self.app.headers());
        if let Some(trace) = &trace {
            trace.inject(&mut headers);
        }
        let body = request::encode(config, &self.settings, &batch.records, &mut headers);
        drop(batch);
        let answer = match self.app.post(headers, body).await {
            Ok(response) => response.classify(&self.settings, &config.limits),
            Err(silence) => silence,
        };
        match answer {
            // Boxed, so that other calls do not carry its state.
            AppResponse::Replied(events, body_bytes) => Box::pin(self.write_reply(events, body_bytes, trace)).await,
            answer => answer,
        }
    }

    async fn write_reply(&self, records: Vec<Record>, body_bytes: usize, trace: Option<TraceContext>) -> AppResponse {
        let Some(topic) = &self.settings.reply_topic else {
            self.ignored_reply.call_once(|| {
                tracing::warn!(group = %self.group, "the handler answers with events; set push.reply_topic to keep them");
            });
            return AppResponse::Done;
        };
        let request = Produce { topic: topic.clone(), records, idempotency_key: None, body_bytes };
        match produce_error::produce(&self.gateway, &Caller::trusted().in_trace(trace), request).await {
            Ok(_) => AppResponse::Done,
            Err(failure) => AppResponse::Failed(format!("writing the reply to {topic}: {}", failure.verdict.error)),
        }
    }

    /// A span, if one is sampled, and the context for the request. A lone record's trace goes on; several are linked.
    fn trace(&self, batch: &Batch) -> (Option<Box<Span>>, Option<TraceContext>) {
        let (tracer, records) = (self.gateway.tracer(), batch.records.iter().map(|delivery| &delivery.record));
        let own = if let [lone] = &batch.records[..] { TraceContext::of_stored(&lone.record.payload) } else { None };
        let span = tracer.deliver(Operation::Process, tracer.now(), own.as_ref(), Some(&self.group), records);
        let context = span.as_ref().map(|span| span.context().clone()).or(own);
        (span, context)
    }
}

/// Holds the records for a while first. That keeps the window full, so an absent application gets few calls, and it
/// is brief, so that a drain does not wait. The delay then gives other records a turn.
async fn release_after(receipt: Receipt, wait: Duration) -> Settlement {
    let held = wait.min(LONGEST_WAIT);
    sleep(held).await;
    Settlement { release: vec![Release { receipt, delay: held.max(wait - held) }], ..Settlement::default() }
}
