// Bills a topic's orders with a pool of workers, until it is stopped: node consume.js TOPIC GROUP
import { setTimeout } from "node:timers/promises";

/** @typedef {{ total?: unknown, work_ms?: number }} Order */
/** @typedef {{ key: string | null, value: Order | null, receipt: string, offset: number, attempt: number }} Delivery */
/** @typedef {{ records: Delivery[], lease_ms: number }} Batch */
/** @typedef {{ stale: { reason: string }[], shortened?: { lease_ms: number }[] }} Settled */

const WORKERS = 8;
const SIDECAR = process.env.SIDECAR_URL ?? "http://127.0.0.1:8082";
const [topic, group] = process.argv.slice(2);
const stop = new AbortController();

/**
 * Your work goes here. It may run twice for one record. Stop once `signal` aborts: another worker may have it.
 * Leases are extended by a timer, so do not block the event loop.
 * @type {(record: Delivery, signal: AbortSignal) => Promise<void>}
 */
async function bill({ key, value }, signal) {
  if (typeof value?.total !== "number") throw new Error("the order has no total");
  await setTimeout(value.work_ms ?? 0, null, { signal }); // Stands for a slow call.
  console.log(`billed ${key} ${value.total}`);
}

/** Resolves to whether `signal` lasted that long. @type {(ms: number, signal: AbortSignal) => Promise<boolean>} */
const sleep = (ms, signal) => setTimeout(ms, true, { signal }).catch(() => false);

/**
 * Receiving and settling are safe to repeat, so this tries until `patience` aborts, and then resolves to null.
 * @type {<T>(call: string, body: object, patience: AbortSignal, timeoutMs: number) => Promise<T | null>}
 */
async function post(call, body, patience, timeoutMs) {
  do {
    let answer;
    try {
      const request = { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(timeoutMs) };
      const response = await fetch(`${SIDECAR}/v1/groups/${group}/${call}`, request);
      answer = await response.json();
      if (response.ok) return answer;
    } catch (error) {
      answer = { reason: "no answer", detail: error, retriable: true };
    }
    if (!answer.retriable) throw new Error(`${answer.reason}: ${answer.detail}`);
    console.error(`trying again: ${answer.reason}: ${answer.detail}`);
  } while (await sleep(1000, patience));
  return null;
}

/**
 * Resolves to the milliseconds that an extension was given: none if the record is no longer ours, or may not be.
 * @type {(settlement: object, leaseMs: number) => Promise<number>}
 */
async function settle(settlement, leaseMs) {
  const third = Math.ceil(leaseMs / 3);
  /** @type {Settled | null | void} */
  const answer = await post("settle", settlement, AbortSignal.timeout(third), third).catch(console.error);
  if (!answer) console.error("not settled, so the record may come again");
  else if (answer.stale.length) console.error(`the receipt is stale: ${answer.stale[0].reason}`);
  else return answer.shortened?.[0]?.lease_ms ?? leaseMs; // A rebalance may leave less time than was asked for.
  return 0;
}

/** @type {(record: Delivery, leaseMs: number) => Promise<void>} */
async function handle(record, leaseMs) {
  const { receipt } = record;
  const held = new AbortController();
  const keeper = (async () => {
    let left = leaseMs;
    while (left > 0 && (await sleep(left / 3, held.signal))) left = await settle({ extend: [{ receipt }] }, leaseMs);
    held.abort();
  })();
  let settlement;
  try {
    await bill(record, held.signal);
    settlement = { ack: [receipt] };
  } catch (error) {
    if (held.signal.aborted) return;
    console.error(`attempt ${record.attempt} at offset ${record.offset} failed:`, error);
    settlement = { retry: [{ receipt, reason: String(error) }] };
  } finally {
    held.abort();
    await keeper;
  }
  await settle(settlement, leaseMs);
}

/** The gateway lends a key to one worker at a time, which keeps its order. */
async function work() {
  // One record at a time, so that none spends its lease waiting behind a slow one.
  const request = { topics: [topic], max_records: 1, wait_ms: 1000 };
  while (!stop.signal.aborted) {
    // A stop aborts neither the call nor the work, so nothing repeats.
    /** @type {Batch | null} */
    const batch = await post("receive", request, stop.signal, 60_000);
    if (batch?.records.length) await handle(batch.records[0], batch.lease_ms);
  }
}

/** One worker's failure stops them all. @type {(error: unknown) => void} */
function fail(error) {
  console.error(String(error));
  process.exitCode = 1;
  stop.abort();
}

if (!group) fail("usage: node consume.js TOPIC GROUP");
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => stop.abort());
for (let worker = 0; worker < WORKERS; worker++) work().catch(fail);
