//! Receivers over REST, gRPC and transactions. They put off some keys, so that acks come out of order.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use super::{COPIES, Seat};
use crate::content::{self, Found, Leased};
use crate::history::{Ack, Caller, Delivery, Group, Time, now};
use crate::mode::mode;
use crate::support::proto::{self, consume_request::Request, consume_response::Event};

pub const PAUSE: Duration = Duration::from_millis(300);
const BATCH: u32 = 1000;
const PUT_OFF_MS: u32 = 700;

/// Leased records, each with its place in the history.
pub struct Held {
    seat: Seat,
    group: Group,
    records: Vec<(usize, Leased)>,
}

impl Held {
    pub(super) fn new(seat: &Seat, group: Group, asked: Time, records: Vec<Leased>) -> Self {
        let mut history = seat.history.lock();
        let (batch, gateway, life, received) = (history.deliveries.len(), seat.gateway, seat.life(), now());
        let delivery = |&(record, _): &Leased| Delivery {
            group,
            record,
            gateway,
            life,
            batch,
            asked,
            received,
            ack: None,
            released: None,
        };
        history.deliveries.extend(records.iter().map(delivery));
        Self { seat: seat.clone(), group, records: (batch..).zip(records).collect() }
    }

    /// A batch over REST, unless the call fails or finds nothing.
    pub async fn receive(seat: &Seat, group: Group) -> Option<Self> {
        let (asked, path) = (now(), format!("/v1/groups/{}/receive", group.name()));
        let answer = seat.post(Caller::Receiver(group), &path, json!({"max_records": BATCH, "wait_ms": 2000})).await?;
        Some(Self::new(seat, group, asked, content::from_json(&answer.bytes))).filter(|held| !held.records.is_empty())
    }

    pub(super) fn found(&self) -> impl Iterator<Item = Found> {
        self.records.iter().map(|(_, (found, _))| *found)
    }

    pub(super) fn receipts(&self) -> Vec<String> {
        self.records.iter().map(|(_, (_, receipt))| receipt.clone()).collect()
    }

    fn split_off(&mut self, chosen: impl Fn(&Found) -> bool) -> Self {
        let records = self.records.extract_if(.., |(_, (found, _))| chosen(found)).collect();
        Self { seat: self.seat.clone(), group: self.group, records }
    }

    fn put_off(&mut self) -> Vec<String> {
        let lot = fastrand::usize(..20);
        let (put_off, mut history) = (self.split_off(|found| found.key % 20 == lot), self.seat.history.lock());
        for (place, _) in &put_off.records {
            history.deliveries[*place].released = Some(now());
        }
        put_off.receipts()
    }

    /// Notes that the records are about to be settled, and gives their receipts.
    pub(super) fn settling(&self) -> Vec<String> {
        let mut history = self.seat.history.lock();
        for (place, (found, _)) in &self.records {
            history.deliveries[*place].ack.get_or_insert(Ack { sent: now(), life: self.seat.life(), accepted: None });
            history.writes[found.id].settled_by |= 1 << self.group as u8;
        }
        self.receipts()
    }

    fn answered<'a>(&self, stale: impl IntoIterator<Item = &'a str>) {
        let (stale, mut history) = (Vec::from_iter(stale), self.seat.history.lock());
        let accepted: Vec<_> = self.records.iter().filter(|(_, (_, receipt))| !stale.contains(&&**receipt)).collect();
        accepted.iter().for_each(|(place, _)| history.deliveries[*place].ack.as_mut().unwrap().accepted = Some(now()));
        if !accepted.is_empty() {
            history.succeeded(Caller::Receiver(self.group), self.seat.gateway);
        }
    }

    /// The receipts that were stale, if the call succeeded.
    pub(super) async fn settle(&self, body: Value) -> Option<Vec<String>> {
        let path = format!("/v1/groups/{}/settle", self.group.name());
        let answer = self.seat.post(Caller::Receiver(self.group), &path, body).await?;
        let stale = answer.json["stale"].as_array().into_iter().flatten();
        Some(stale.map(|it| it["receipt"].as_str().unwrap().to_owned()).collect())
    }

    /// Acks over REST, and releases `put_off` in the same call. One group rejects its poison.
    pub async fn ack(mut self, put_off: Vec<String>) {
        let rejects = self.group == Group::Rest;
        let poison = self.split_off(|found| rejects && content::is_poison(found.id));
        let reject = Value::from_iter(poison.settling().iter().map(|it| json!({"receipt": it, "reason": "poison"})));
        let release = Value::from_iter(put_off.iter().map(|it| json!({"receipt": it, "delay_ms": PUT_OFF_MS})));
        if let Some(stale) = self.settle(json!({"ack": self.settling(), "reject": reject, "release": release})).await {
            self.answered(stale.iter().map(String::as_str));
        }
    }

    fn releases(&mut self) -> Vec<proto::Release> {
        self.put_off().into_iter().map(|receipt| proto::Release { receipt, delay_ms: PUT_OFF_MS }).collect()
    }
}

/// Takes most of a lease over one batch, so that a rebalance finds it out.
pub async fn work_slowly(seat: &Seat, group: Group) {
    if let Some(held) = Held::receive(seat, group).await {
        sleep(mode().lease() * 3 / 4).await;
        held.ack(Vec::new()).await;
    }
}

pub async fn over_rest(seat: Seat, group: Group) {
    loop {
        if let Some(mut held) = Held::receive(&seat, group).await {
            // The work comes before the ack, so that most faults find records out.
            sleep(PAUSE).await;
            let put_off = held.put_off();
            held.ack(put_off).await;
        } else {
            sleep(PAUSE).await;
        }
    }
}

pub async fn over_grpc(seat: Seat) {
    let (mut stub, group) = (seat.client.consumer(), Group::Grpc);
    loop {
        let round = async {
            let asked = now();
            let request = proto::ReceiveRequest { group: group.name(), max_records: Some(BATCH), ..Default::default() };
            let records = stub.receive(request).await?.into_inner().records;
            let mut held = Held::new(&seat, group, asked, records.into_iter().map(content::from_grpc).collect());
            sleep(PAUSE).await;
            if !held.records.is_empty() {
                let (release, ack) = (held.releases(), held.settling());
                let answer =
                    stub.settle(proto::SettleRequest { group: group.name(), ack, release, ..Default::default() });
                held.answered(answer.await?.get_ref().stale.iter().map(|it| &*it.receipt));
            }
            Ok(())
        };
        if let Err(status) = round.await {
            seat.note(Caller::Receiver(group), &status);
            sleep(PAUSE).await;
        }
    }
}

pub async fn over_a_stream(seat: Seat) {
    loop {
        consume(&seat).await.unwrap_or_else(|status| seat.note(Caller::Receiver(Group::Stream), &status));
        sleep(PAUSE).await;
    }
}

/// Breaks off after a few settlements, with whatever has arrived since then unsettled.
async fn consume(seat: &Seat) -> Result<(), Status> {
    let (group, opened, (requests, outgoing)) = (Group::Stream, now(), mpsc::unbounded_channel());
    let send = |request| drop(requests.send(proto::ConsumeRequest { request: Some(request) }));
    send(Request::Open(proto::Open { group: group.name(), max_records: Some(BATCH), ..Default::default() }));
    let mut events = seat.client.consumer().consume(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
    let (mut unanswered, mut answers) = (VecDeque::<(usize, Held)>::new(), 0);
    for number in 0.. {
        match events.message().await?.and_then(|message| message.event) {
            Some(Event::Batch(batch)) => {
                let mut held =
                    Held::new(seat, group, opened, batch.records.into_iter().map(content::from_grpc).collect());
                let (release, ack, request_id) = (held.releases(), held.settling(), number.to_string());
                send(Request::Settle(proto::Settlement { ack, release, request_id, ..Default::default() }));
                unanswered.push_back((number, held));
            }
            Some(Event::Settled(settled)) => {
                let place = unanswered.iter().position(|(number, _)| number.to_string() == settled.request_id);
                let (_, held) = unanswered.remove(place.unwrap()).unwrap();
                match settled.error {
                    Some(error) => seat.history.lock().failed(Caller::Receiver(group), &error.reason, &error.detail),
                    None => held.answered(settled.stale.iter().map(|it| &*it.receipt)),
                }
                answers += 1;
            }
            Some(_) => {}
            None => break,
        }
        if answers == 50 {
            break;
        }
    }
    Ok(())
}

/// A copy has its original's key, and its place as the value.
pub async fn relay(seat: Seat) {
    let (mut stub, group) = (seat.client.producer(), Group::Relay);
    loop {
        let held = Held::receive(&seat, group).await;
        sleep(PAUSE).await;
        let Some(held) = held else { continue };
        let copy = |found: Found| proto::Record {
            key: Some(content::key_text(found.key).into()),
            value: Some(json!([found.partition, found.offset]).to_string().into()),
            ..Default::default()
        };
        let writes = vec![proto::Write { topic: COPIES.into(), records: held.found().map(copy).collect() }];
        let request =
            proto::TransactRequest { writes, group: group.name(), ack: held.settling(), ..Default::default() };
        match stub.transact(request).await {
            Ok(_) => held.answered([]),
            Err(status) => seat.note(Caller::Receiver(group), &status),
        }
    }
}
