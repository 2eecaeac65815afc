# promtool test rules deploy/monitoring/alerts.test.yaml
# Each case has series that must raise the alert, beside look-alikes that must not.
rule_files: [alerts.yaml]
tests:
  - name: a gateway that stays down, but not one that restarts or another job
    interval: 1m
    input_series:
      - series: up{job="postern", namespace="a", pod="1"}
        values: 0x10
      - series: up{job="postern", namespace="b", pod="2"}
        values: 1 1 0 0 1x6
      - series: up{job="other", namespace="c"}
        values: 0x10
    alert_rule_test:
      - { eval_time: 3m, alertname: PosternDown }
      - eval_time: 6m
        alertname: PosternDown
        exp_alerts:
          - exp_labels: { severity: warning, namespace: a }
            exp_annotations: { summary: "Gateways that cannot be scraped: 1." }

  - name: an outage is one alert for all pods, and a blip is none
    interval: 1m
    input_series:
      - series: postern_kafka_up{pod="1"}
        values: 1 0 1 1 0x6
      - series: postern_kafka_up{pod="2"}
        values: 1 0 1 1 0x6
    alert_rule_test:
      - { eval_time: 1m, alertname: PosternKafkaUnreachable }
      - eval_time: 7m
        alertname: PosternKafkaUnreachable
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Gateways that cannot reach Kafka: 2." }

  - name: one fatal error is enough, even before the first scrape, and the alert ends
    interval: 1m
    input_series:
      - series: postern_producer_fatal_errors_total{pod="old", reason="out_of_order_sequence"}
        values: 0x19 1x30
      - series: postern_producer_fatal_errors_total{pod="new", reason="out_of_order_sequence"}
        values: _x20 1x30
      - series: postern_producer_fatal_errors_total{pod="old", reason="fenced"}
        values: 0x19 1x30
      - series: postern_producer_fatal_errors_total{pod="old", reason="other"}
        values: 0x50
    alert_rule_test:
      - { eval_time: 19m, alertname: PosternOutOfOrderSequence }
      - eval_time: 21m
        alertname: PosternOutOfOrderSequence
        exp_alerts:
          - exp_labels: { severity: critical, pod: old }
            exp_annotations: { summary: "A broker saw a gap in a producer's sequence, and may have lost records that it had confirmed." }
          - exp_labels: { severity: critical, pod: new }
            exp_annotations: { summary: "A broker saw a gap in a producer's sequence, and may have lost records that it had confirmed." }
      - eval_time: 21m
        alertname: PosternProducerFatalError
        exp_alerts:
          - exp_labels: { severity: warning, reason: fenced }
            exp_annotations: { summary: "A broker rejected the producer: fenced." }
      - { eval_time: 40m, alertname: PosternOutOfOrderSequence }
      - { eval_time: 40m, alertname: PosternProducerFatalError }

  - name: a topic whose records fail, but not one with rare failures or none at all
    interval: 1m
    input_series:
      - series: postern_produce_records_total{topic="bad", outcome="written"}
        values: 0+80x15
      - series: postern_produce_records_total{topic="bad", outcome="unknown"}
        values: 0+10x15
      - series: postern_produce_records_total{topic="bad", outcome="not_written"}
        values: 0+10x15
      - series: postern_produce_records_total{topic="good", outcome="written"}
        values: 0+1000x15
      - series: postern_produce_records_total{topic="good", outcome="not_written"}
        values: 0+1x15
      - series: postern_produce_records_total{topic="idle", outcome="not_written"}
        values: 7x15
    alert_rule_test:
      - eval_time: 12m
        alertname: PosternProduceFailing
        exp_alerts:
          - exp_labels: { severity: critical, topic: bad }
            exp_annotations: { summary: "20% of the records for bad fail." }

  - name: writes that are refused unread, but not rare refusals, hang-ups or other calls
    interval: 1m
    input_series:
      - series: postern_requests_total{door="rest", call="produce", outcome="ok"}
        values: 0+849x15
      - series: postern_requests_total{door="rest", call="produce", outcome="REQUEST_TOO_LARGE"}
        values: 0+100x15
      - series: postern_requests_total{door="grpc", call="transact", outcome="STALE_RECEIPT"}
        values: 0+1x15
      - series: postern_requests_total{door="grpc", call="produce_stream", outcome="cancelled"}
        values: 0+50x15
      - series: postern_requests_total{door="rest", call="receive", outcome="LIMIT_REACHED"}
        values: 0+500x15
    alert_rule_test:
      - eval_time: 12m
        alertname: PosternWritesRefused
        exp_alerts:
          - exp_labels: { severity: warning, outcome: REQUEST_TOO_LARGE }
            exp_annotations: { summary: "10% of the calls that write end with REQUEST_TOO_LARGE." }

  - name: a share that stays full, but not a burst, a consumer's read-ahead or keys that make room
    interval: 1m
    input_series:
      - series: postern_memory_used_bytes{share="producing"}
        values: 48x15
      - series: postern_memory_limit_bytes{share="producing"}
        values: 100x15
      - series: postern_memory_used_bytes{share="dead_letters"}
        values: 0x5 90 0x8
      - series: postern_memory_limit_bytes{share="dead_letters"}
        values: 100x15
      - series: postern_memory_used_bytes{share="consuming"}
        values: 100x15
      - series: postern_memory_limit_bytes{share="consuming"}
        values: 100x15
      - series: postern_memory_used_bytes{share="idempotency_keys"}
        values: 60x15
      - series: postern_memory_limit_bytes{share="idempotency_keys"}
        values: 100x15
      - series: postern_memory_used_bytes{pod="2", share="idempotency_keys"}
        values: 95x15
      - series: postern_memory_limit_bytes{pod="2", share="idempotency_keys"}
        values: 100x15
      - series: postern_idempotency_oldest_key_seconds{pod="2"}
        values: 60x15
      - series: postern_memory_used_bytes{pod="3", share="idempotency_keys"}
        values: 100x15
      - series: postern_memory_limit_bytes{pod="3", share="idempotency_keys"}
        values: 100x15
      - series: postern_idempotency_oldest_key_seconds{pod="3"}
        values: 105x15
    alert_rule_test:
      - eval_time: 10m
        alertname: PosternBudgetFull
        exp_alerts:
          - exp_labels: { severity: warning, share: producing }
            exp_annotations: { summary: "The producing share of memory is full enough to refuse calls." }
          - exp_labels: { severity: warning, pod: "2", share: idempotency_keys }
            exp_annotations: { summary: "The idempotency_keys share of memory is full enough to refuse calls." }

  - name: a record that is held on one pod and fills its partition, but not a busy group
    interval: 1m
    input_series:
      - series: postern_group_oldest_unsettled_seconds{group="stuck", pod="1"}
        values: 0+60x15
      - series: postern_group_oldest_unsettled_seconds{group="stuck", pod="2"}
        values: 1x15
      - series: postern_group_oldest_unsettled_seconds{group="busy"}
        values: 20x15
      - series: postern_group_full_partitions{group="stuck", pod="1"}
        values: 2x15
      - series: postern_group_full_partitions{group="busy"}
        values: 3x15
    alert_rule_test:
      - { eval_time: 9m, alertname: PosternRecordStuck }
      - eval_time: 13m
        alertname: PosternRecordStuck
        exp_alerts:
          - exp_labels: { severity: warning, group: stuck }
            exp_annotations: { summary: "Group stuck has held a record for 13m 0s." }
      - eval_time: 13m
        alertname: PosternPartitionsBlocked
        exp_alerts:
          - exp_labels: { severity: critical, group: stuck }
            exp_annotations: { summary: "Group stuck has stopped reading 2 partitions behind unsettled records." }

  - name: records that wait on purpose, only once they have stopped a pod
    interval: 1m
    input_series:
      - series: postern_group_waiting_records{group="scheduled"}
        values: 0+5000x30
      - series: postern_group_full_partitions{group="scheduled"}
        values: 0x30
      - series: postern_group_delivered_records_total{group="scheduled"}
        values: 7x30
      - series: postern_group_backlog_records{group="scheduled"}
        values: 0x30
      - series: postern_group_oldest_unsettled_seconds{group="scheduled"}
        values: 0x30
      - series: postern_group_waiting_records{group="busy"}
        values: 9000x30
      - series: postern_group_full_partitions{group="busy"}
        values: 3x30
      - series: postern_group_delivered_records_total{group="busy"}
        values: 0+60x30
      - series: postern_group_waiting_records{group="filled"}
        values: 9000x30
      - series: postern_group_full_partitions{group="filled"}
        values: 2x30
      - series: postern_group_delivered_records_total{group="filled"}
        values: 7x30
    alert_rule_test:
      - { eval_time: 30m, alertname: PosternRecordStuck }
      - { eval_time: 30m, alertname: PosternBacklogGrowing }
      - eval_time: 30m
        alertname: PosternPartitionsBlocked
        exp_alerts:
          - exp_labels: { severity: critical, group: filled }
            exp_annotations: { summary: "Group filled has stopped reading 2 partitions behind unsettled records." }

  - name: a record that Kafka deleted while it waited, but not one that was filtered
    interval: 1m
    input_series:
      - series: postern_group_settled_records_total{group="late", outcome="deleted"}
        values: 0x39 1x5
      - series: postern_group_settled_records_total{group="fine", outcome="deleted"}
        values: 0x45
      - series: postern_group_settled_records_total{group="fine", outcome="filtered"}
        values: 0+100x45
    alert_rule_test:
      - eval_time: 42m
        alertname: PosternWaitingRecordsDeleted
        exp_alerts:
          - exp_labels: { severity: critical, group: late }
            exp_annotations: { summary: "Kafka deleted records while they waited in group late." }

  - name: a backlog that grows across pods and through a rebalance, but not a steady, shrinking or small one
    interval: 1m
    input_series:
      - series: postern_group_backlog_records{group="growing", pod="1"}
        values: 600+10x19 0 810+10x9
      - series: postern_group_backlog_records{group="growing", pod="2"}
        values: 600+10x30
      - series: postern_group_backlog_records{group="steady"}
        values: 5000x30
      - series: postern_group_backlog_records{group="shrinking"}
        values: 90000-100x30
      - series: postern_group_backlog_records{group="small"}
        values: 0+10x30
    alert_rule_test:
      - eval_time: 30m
        alertname: PosternBacklogGrowing
        exp_alerts:
          - exp_labels: { severity: warning, group: growing }
            exp_annotations: { summary: "Group growing is 1.8k records behind, and falling further behind." }

  - name: a group that every pod has left, but not one with a spare pod
    interval: 1m
    input_series:
      - series: postern_group_assigned_partitions{group="left", pod="1"}
        values: 3 0x20
      - series: postern_group_assigned_partitions{group="spare", pod="1"}
        values: 3x20
      - series: postern_group_assigned_partitions{group="spare", pod="2"}
        values: 0x20
    alert_rule_test:
      - eval_time: 17m
        alertname: PosternGroupAbandoned
        exp_alerts:
          - exp_labels: { severity: warning, group: left }
            exp_annotations: { summary: "No gateway holds a partition of group left." }

  - name: one pod that cannot commit, but not a rebalance's few failures
    interval: 1m
    input_series:
      - series: postern_group_commits_total{group="g", pod="1", outcome="failed"}
        values: 0+5x15
      - series: postern_group_commits_total{group="g", pod="1", outcome="ok"}
        values: 9x15
      - series: postern_group_commits_total{group="g", pod="2", outcome="failed"}
        values: 0+1x15
      - series: postern_group_commits_total{group="g", pod="2", outcome="ok"}
        values: 0+60x15
    alert_rule_test:
      - eval_time: 13m
        alertname: PosternCommitsFailing
        exp_alerts:
          - exp_labels: { severity: critical, group: g }
            exp_annotations: { summary: "Gateways on which most commits of group g fail: 1." }

  - name: rebalances that go on, but not a rollout's or the same few seen by many pods
    interval: 1m
    input_series:
      - series: postern_group_rebalances_total{group="storm"}
        values: 0+1x40
      - series: postern_group_rebalances_total{group="rollout"}
        values: 0+4x10 40x30
      - series: postern_group_rebalances_total{group="large", pod="1"}
        values: 0+0.4x40
      - series: postern_group_rebalances_total{group="large", pod="2"}
        values: 0+0.4x40
    alert_rule_test:
      - { eval_time: 15m, alertname: PosternRebalanceStorm }
      - eval_time: 40m
        alertname: PosternRebalanceStorm
        exp_alerts:
          - exp_labels: { severity: warning, group: storm }
            exp_annotations: { summary: "Group storm keeps rebalancing." }

  - name: a pause that was forgotten, also through a restart, but not a short one
    interval: 1m
    input_series:
      - series: postern_group_paused{group="forgotten", scope="group"}
        values: 1x9 0 1x10
      - series: postern_group_paused{group="forgotten", scope="gateway"}
        values: 0x21
      - series: postern_group_paused{group="short", scope="group"}
        values: 0x9 1x5 0x5
    alert_rule_test:
      - { eval_time: 10m, alertname: PosternGroupPaused }
      - eval_time: 20m
        alertname: PosternGroupPaused
        exp_alerts:
          - exp_labels: { severity: warning, group: forgotten, scope: group }
            exp_annotations: { summary: "Group forgotten is still paused, with the scope group." }

  - name: a new dead letter, but not an old one after missed scrapes
    interval: 1m
    input_series:
      - series: postern_group_settled_records_total{group="new", outcome="dead_lettered"}
        values: 0x39 1x5
      - series: postern_group_settled_records_total{group="old", outcome="dead_lettered"}
        values: 4x20 _x10 4x15
      - series: postern_group_settled_records_total{group="fine", outcome="acked"}
        values: 0+100x45
    alert_rule_test:
      - eval_time: 42m
        alertname: PosternDeadLetters
        exp_alerts:
          - exp_labels: { severity: warning, group: new }
            exp_annotations: { summary: "Group new has sent records to its dead-letter topic." }

  - name: a reset as a pod starts and a truncation, but not a new partition
    interval: 1m
    input_series:
      - series: postern_group_offset_resets_total{group="g", reason="retention"}
        values: _x5 1x5
      - series: postern_group_offset_resets_total{group="g", reason="truncation"}
        values: 0x4 1x5
      - series: postern_group_offset_resets_total{group="g", reason="new_partition"}
        values: 0+1x10
    alert_rule_test:
      - eval_time: 6m
        alertname: PosternRecordsMissed
        exp_alerts:
          - exp_labels: { severity: critical, group: g, reason: retention }
            exp_annotations: { summary: "Group g found its place in a partition gone: retention." }
          - exp_labels: { severity: critical, group: g, reason: truncation }
            exp_annotations: { summary: "Group g found its place in a partition gone: truncation." }

  - name: letters that wait for an hour, counted once though a pod restarts, but not those that were redriven
    interval: 5m
    input_series:
      - series: postern_group_waiting_dead_letters{group="left", pod="a"}
        values: 0 7x5 0 7x8
      - series: postern_group_waiting_dead_letters{group="left", pod="b"}
        values: 0 7x15
      - series: postern_group_waiting_dead_letters{group="redriven", pod="a"}
        values: 0 3x8 0 1x5
    alert_rule_test:
      - eval_time: 60m
        alertname: PosternDeadLettersWaiting
      - eval_time: 70m
        alertname: PosternDeadLettersWaiting
        exp_alerts:
          - exp_labels: { severity: warning, group: left }
            exp_annotations: { summary: "Dead letters of group left that are neither redriven nor discarded: 7." }

  - name: an outbox whose oldest row stays, named once for all pods, but not one that is only busy
    interval: 1m
    input_series:
      - series: postern_outbox_oldest_row_age_seconds{table="stuck", pod="a"}
        values: 0+60x10
      - series: postern_outbox_oldest_row_age_seconds{table="stuck", pod="b"}
        values: 0+60x10
      - series: postern_outbox_oldest_row_age_seconds{table="busy", pod="a"}
        values: 20x10
    alert_rule_test:
      - eval_time: 5m
        alertname: PosternOutboxStuck
      - eval_time: 8m
        alertname: PosternOutboxStuck
        exp_alerts:
          - exp_labels: { severity: critical, table: stuck }
            exp_annotations:
              summary: A row has waited in the outbox stuck for over 5 minutes, or the table cannot be read.
