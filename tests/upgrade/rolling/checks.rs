//! Holds the applications' history against what a plain Kafka client and PostgreSQL show.

use std::collections::{BTreeMap, HashMap};

use super::app::{History, Role, Site, is_poison};
use crate::calls::sorted;
use crate::support::Record;

fn value(record: &Record) -> i64 {
    record.text().parse().unwrap()
}

fn place(record: &Record) -> (i64, i64) {
    (record.partition.into(), record.offset)
}

/// Without the copies that redrives wrote.
fn originals(log: &[Record]) -> impl Iterator<Item = &Record> {
    log.iter().filter(|it| it.header("postern-redrive-group").is_none())
}

/// What has yet to come, of the work that no commit shows.
pub fn outstanding(history: &History, log: &[Record]) -> Result<(), String> {
    let (poison, read) =
        (originals(log).filter(|it| is_poison(value(it))).count(), history.read.each_ref().map(Vec::len));
    let is_done = history.redriven.len() >= poison && read.iter().all(|&read| read >= log.len());
    is_done.then_some(()).ok_or(format!(
        "{} of {poison} redriven, {read:?} of {} read",
        history.redriven.len(),
        log.len()
    ))
}

pub async fn judge(site: &Site, log: &[Record]) {
    let (letters, results) = tokio::join!(site.dead.read(), site.results.read());
    let entries = site.postgres.connect().await.query("SELECT value FROM entries ORDER BY number", &[]).await.unwrap();
    let history = site.history.lock();

    let by_value: HashMap<i64, &Record> = originals(log).map(|it| (value(it), it)).collect();
    assert_eq!(by_value.len(), originals(log).count(), "a record was written twice");
    for (value, confirmed) in &history.written {
        assert_eq!(by_value.get(value).map(|it| place(it)), Some(*confirmed), "where {value} was confirmed");
    }

    let mut faults = history.wrong_attempts.clone();
    let results = Vec::from_iter(results.iter().map(value));
    let entries = Vec::from_iter(entries.iter().map(|row| row.get(0)));
    let handled = |role: Role| &history.handled[role as usize];
    for (role, values) in Role::ALL.into_iter().zip([handled(Role::Billing), handled(Role::Audit), &results, &entries])
    {
        let (mut times, mut latest) = (HashMap::<i64, usize>::new(), HashMap::new());
        let mut reordered = 0;
        for value in values {
            let record = by_value[value];
            *times.entry(*value).or_default() += 1;
            reordered += usize::from(latest.insert(&record.key, record.offset) > Some(record.offset));
        }
        let (lost, repeated) = (by_value.len() - times.len(), values.len() - times.len());
        let line =
            format!("{role:?}: {} records, {lost} lost, {repeated} repeated, {reordered} reordered", times.len());
        println!("{line}");
        faults.extend((lost + repeated + reordered > 0).then_some(line));
    }
    assert_eq!(faults, [""; 0]);

    let poison = sorted(by_value.keys().copied().filter(|&it| is_poison(it)).collect());
    assert_eq!(sorted(letters.iter().map(value).collect()), poison, "each has one dead letter");
    assert_eq!(sorted(history.redriven.clone()), poison, "each is redriven once");
    for read in &history.read {
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        for &(partition, offset) in read {
            by_partition.entry(partition).or_default().push((partition, offset));
        }
        assert!(by_partition.into_values().flatten().eq(log.iter().map(place)), "a cursor skipped or repeated");
    }
}
