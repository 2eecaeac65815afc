# docs/operations.md has a runbook under each alert's name.
#
# A group's alerts add up its pods, so that 300 pods raise one alert and a rebalance does not restart the clock.
# `increase` misses what a series counted before its first scrape, so alerts on a single event also look for a
# series that is new and not zero.
groups:
  - name: postern
    rules:
      - alert: PosternDown
        expr: count by (namespace) (up{job="postern"} == 0)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Gateways that cannot be scraped: {{ $value }}."

      - alert: PosternKafkaUnreachable
        expr: count by (namespace) (postern_kafka_up == 0)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Gateways that cannot reach Kafka: {{ $value }}."

      - alert: PosternOutOfOrderSequence
        expr: |
          count by (namespace, pod) (
            increase(postern_producer_fatal_errors_total{reason="out_of_order_sequence"}[15m]) > 0
            or (postern_producer_fatal_errors_total{reason="out_of_order_sequence"} > 0
              unless last_over_time(postern_producer_fatal_errors_total[1h] offset 15m)))
        labels: { severity: critical }
        annotations:
          summary: A broker saw a gap in a producer's sequence, and may have lost records that it had confirmed.

      - alert: PosternProducerFatalError
        expr: |
          count by (namespace, reason) (
            increase(postern_producer_fatal_errors_total{reason!="out_of_order_sequence"}[15m]) > 0
            or (postern_producer_fatal_errors_total{reason!="out_of_order_sequence"} > 0
              unless last_over_time(postern_producer_fatal_errors_total[1h] offset 15m)))
        labels: { severity: warning }
        annotations:
          summary: "A broker rejected the producer: {{ $labels.reason }}."

      - alert: PosternProduceFailing
        expr: |
          sum by (namespace, topic) (rate(postern_produce_records_total{outcome!="written"}[5m]))
            / sum by (namespace, topic) (rate(postern_produce_records_total[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records for {{ $labels.topic }} fail."

      - alert: PosternWritesRefused
        # A write that is refused before its records are read, as for its size or its credentials, has no topic yet.
        expr: |
          sum by (namespace, outcome) (
            rate(postern_requests_total{call=~"produce|produce_stream|transact", outcome!~"ok|cancelled"}[5m]))
            / on (namespace) group_left
          sum by (namespace) (rate(postern_requests_total{call=~"produce|produce_stream|transact"}[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls that write end with {{ $labels.outcome }}."

      - alert: PosternBudgetFull
        # One stalled partition is refused at half of its share. The consuming share is full in any backlog.
        # Idempotency keys make room for new ones, until the oldest is a minute old.
        expr: |
          avg_over_time(postern_memory_used_bytes{share=~"producing|dead_letters"}[5m])
            / postern_memory_limit_bytes > 0.4
          or (postern_memory_used_bytes{share="idempotency_keys"} / postern_memory_limit_bytes > 0.9
            and ignoring (share) postern_idempotency_oldest_key_seconds < 65)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.share }} share of memory is full enough to refuse calls.

      - alert: PosternRecordStuck
        expr: max by (namespace, group) (postern_group_oldest_unsettled_seconds) > 600
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Group {{ $labels.group }} has held a record for {{ $value | humanizeDuration }}.

      - alert: PosternPartitionsBlocked
        # Records that wait on purpose have no age, so a pod that they have filled shows only by delivering nothing.
        expr: |
          sum by (namespace, group) (postern_group_full_partitions) > 0
          and (max by (namespace, group) (postern_group_oldest_unsettled_seconds) > 300
            or count by (namespace, group) (postern_group_full_partitions > 0 and postern_group_waiting_records > 0
              and rate(postern_group_delivered_records_total[5m]) == 0))
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Group {{ $labels.group }} has stopped reading {{ $value }} partitions behind unsettled records.

      - alert: PosternBacklogGrowing
        # Peaks, since a partition that is changing hands is in no pod's figure.
        expr: |
          max_over_time(sum by (namespace, group) (postern_group_backlog_records)[5m:1m]) > 1000
          > max_over_time(sum by (namespace, group) (postern_group_backlog_records)[5m:1m] offset 10m)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Group {{ $labels.group }} is {{ $value | humanize }} records behind, and falling further behind.

      - alert: PosternGroupAbandoned
        # A group that has left reports no backlog, so no other alert would notice.
        expr: sum by (namespace, group) (postern_group_assigned_partitions) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: No gateway holds a partition of group {{ $labels.group }}.

      - alert: PosternGroupPaused
        # Over a span, so that a rollout under a pause does not start the wait again.
        expr: max by (namespace, group, scope) (max_over_time(postern_group_paused[2m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is still paused, with the scope {{ $labels.scope }}."

      - alert: PosternCommitsFailing
        # Pod by pod, or the healthy ones would hide one that cannot commit. Some failures are normal in a rebalance.
        expr: |
          count by (namespace, group) (
            rate(postern_group_commits_total{outcome="failed"}[5m])
              > ignoring (outcome) rate(postern_group_commits_total{outcome="ok"}[5m]))
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Gateways on which most commits of group {{ $labels.group }} fail: {{ $value }}."

      - alert: PosternRebalanceStorm
        # Every member counts each rebalance, so the maximum is the group's count. A rollout ends before this fires.
        expr: max by (namespace, group) (increase(postern_group_rebalances_total[10m])) > 5
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Group {{ $labels.group }} keeps rebalancing.

      - alert: PosternDeadLetters
        expr: |
          count by (namespace, group) (
            increase(postern_group_settled_records_total{outcome="dead_lettered"}[15m]) > 0
            or (postern_group_settled_records_total{outcome="dead_lettered"} > 0
              unless last_over_time(postern_group_settled_records_total[1h] offset 15m)))
        labels: { severity: warning }
        annotations:
          summary: Group {{ $labels.group }} has sent records to its dead-letter topic.

      - alert: PosternDeadLettersWaiting
        # Every pod counts the whole group's. PosternDeadLetters says that one came, and this that nobody has seen to it.
        expr: max by (namespace, group) (postern_group_waiting_dead_letters) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Dead letters of group {{ $labels.group }} that are neither redriven nor discarded: {{ $value }}."

      - alert: PosternWaitingRecordsDeleted
        expr: |
          count by (namespace, group) (
            increase(postern_group_settled_records_total{outcome="deleted"}[15m]) > 0
            or (postern_group_settled_records_total{outcome="deleted"} > 0
              unless last_over_time(postern_group_settled_records_total[1h] offset 15m)))
        labels: { severity: critical }
        annotations:
          summary: Kafka deleted records while they waited in group {{ $labels.group }}.

      - alert: PosternRecordsMissed
        expr: |
          count by (namespace, group, reason) (
            increase(postern_group_offset_resets_total{reason=~"retention|recreated|truncation"}[15m]) > 0
            or (postern_group_offset_resets_total{reason=~"retention|recreated|truncation"} > 0
              unless last_over_time(postern_group_offset_resets_total[1h] offset 15m)))
        labels: { severity: critical }
        annotations:
          summary: "Group {{ $labels.group }} found its place in a partition gone: {{ $labels.reason }}."

      - alert: PosternOutboxStuck
        # Every pod reads the age, and lets it rise while it cannot, so this also fires when none relays.
        expr: max by (namespace, table) (postern_outbox_oldest_row_age_seconds) > 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A row has waited in the outbox {{ $labels.table }} for over 5 minutes, or the table cannot be read.
