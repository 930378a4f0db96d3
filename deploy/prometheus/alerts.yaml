# docs/operations.md says what to do about each alert. The rules take one
# namespace and job to be one group of relays.
groups:
  - name: kdelay
    rules:
      - alert: KdelayDown
        # A group that has gone quiet, or no relay seen at all.
        expr: |
          (
            group by (namespace, job) (last_over_time(kdelay_build_info[1d]))
            unless group by (namespace, job) (kdelay_build_info)
          )
          or absent_over_time(kdelay_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No relay answers, so nothing is delivered.

      - alert: KdelayNotReady
        expr: kdelay_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready; its /readyz says why."

      - alert: KdelayPartitionsUnowned
        expr: |
          max by (namespace, job, topic) (kdelay_partitions)
          - sum by (namespace, job, topic) (kdelay_owned_partitions) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No relay that answers owns {{ $value }} of the partitions of {{ $labels.topic }}."

      - alert: KdelayOverdue
        # A paused topic's records wait because an operator said so.
        expr: |
          max by (namespace, job, topic) (kdelay_overdue_seconds) > 60
          unless on (namespace, job, topic) kdelay_paused == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A record of {{ $labels.topic }} is {{ $value | humanizeDuration }} past its time."

      - alert: KdelayBehind
        # An unread record is not yet pending, so KdelayOverdue cannot see it.
        expr: sum by (namespace, job, topic) (kdelay_unread_records) > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} offsets of {{ $labels.topic }} are unread."

      - alert: KdelayStandbyBehind
        # Nothing is late yet, but a takeover would have to read all this first.
        expr: kdelay_standby_lag_records > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The standbys of {{ $labels.topic }} on {{ $labels.instance }} are {{ $value | humanize }} offsets behind."

      - alert: KdelayThrottled
        expr: rate(kdelay_throttled_seconds_total[5m]) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A Kafka quota delays {{ $labels.instance }} for {{ $value | humanizePercentage }} of the time."

      - alert: KdelaySlow
        # Pauses too short for an engine problem, but again and again.
        expr: |
          avg_over_time(kdelay_status_age_seconds[5m]) > 1
          unless on (namespace, job, instance) kdelay_problems{kind="engine"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is often held up; its figures are {{ $value | humanizeDuration }} old on average."

      - alert: KdelayHeld
        expr: max by (namespace, job, topic) (kdelay_held_seconds) > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} has waited {{ $value | humanizeDuration }} for a producer's open transaction or a partition's leader."

      - alert: KdelayRetentionHeadroom
        # A record is copied when half of its retention is left, so a quarter
        # means that copying is stuck, however long the retention.
        expr: |
          min by (namespace, job, topic) (
            kdelay_retention_headroom_seconds < kdelay_retention_seconds / 4
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Retention may take a pending record of {{ $labels.topic }} in {{ $value | humanizeDuration }}."

      - alert: KdelayLostOffsets
        # Losses are found at start, before the first scrape, and increase()
        # misses a series that is born above 0.
        expr: |
          group by (namespace, job, topic) (
            increase(kdelay_lost_offsets_total[1h]) > 0
            or (kdelay_lost_offsets_total > 0 unless kdelay_lost_offsets_total offset 1h)
          )
        labels: {severity: critical}
        annotations:
          summary: "Kafka dropped records of {{ $labels.topic }} before a relay read them."

      - alert: KdelayDeadLetters
        expr: |
          group by (namespace, job, topic, reason) (
            increase(kdelay_dead_letters_total[15m]) > 0
            or (kdelay_dead_letters_total > 0 unless kdelay_dead_letters_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Records of {{ $labels.topic }} were dead-lettered as {{ $labels.reason }}."

      - alert: KdelayDiskLow
        # Under a fifth of the wheel's room is left, or under 1 GiB.
        expr: |
          kdelay_disk_free_bytes < kdelay_store_bytes / 4
          or kdelay_disk_free_bytes < 2^30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left."

      - alert: KdelayStopped
        # With these, records can go unread, and so never show as overdue.
        # Dropped standbys are a disk problem that stops nothing.
        expr: |
          group by (namespace, job, topic, kind) (
            kdelay_problems{kind=~"topic|checkpoint|dead-letters|disk|engine"} > 0
            unless kdelay_problems{kind="disk", topic=""} <= ignoring (kind, topic) group_left kdelay_standbys_dropped
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'The {{ $labels.kind }} problem holds up or endangers {{ or $labels.topic "a relay" }}; the page and the log give the cure.'

      - alert: KdelaySettingsDiffer
        # A rolling change of settings has this problem for a while, by design.
        expr: group by (namespace, job, instance) (kdelay_problems{kind="settings"} > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} delivers nothing, as its settings are not the group's; kdelay status names the flags."

      - alert: KdelayProblem
        expr: |
          group by (namespace, job, topic, kind) (
            kdelay_problems{kind!~"topic|checkpoint|dead-letters|disk|engine|settings|ignored"} > 0
            or (kdelay_problems{kind="disk", topic=""} > 0) <= ignoring (kind, topic) group_left kdelay_standbys_dropped
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'A {{ $labels.kind }} problem affects {{ or $labels.topic "a relay" }}; the page and the log give the cure.'
