# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: one relay down is no outage, a whole group is
    interval: 1m
    input_series:
      - {series: 'kdelay_build_info{job="shop", instance="a"}', values: 1x5 stale}
      - {series: 'kdelay_build_info{job="shop", instance="b"}', values: 1x15 stale}
      - {series: 'kdelay_build_info{job="mail", instance="c"}', values: 1x30}
    alert_rule_test:
      - {alertname: KdelayDown, eval_time: 15m}
      - alertname: KdelayDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop}
            exp_annotations: {summary: "No relay answers, so nothing is delivered."}

  - name: no relay was ever scraped
    interval: 1m
    alert_rule_test:
      - alertname: KdelayDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No relay answers, so nothing is delivered."}

  - name: a replay may take some minutes
    interval: 1m
    input_series:
      - {series: 'kdelay_ready{instance="a"}', values: 0x10 1x10}
      - {series: 'kdelay_ready{instance="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: KdelayNotReady, eval_time: 10m}
      - alertname: KdelayNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: b is not ready; its /readyz says why.}

  - name: relays share the partitions, until some go to nobody
    interval: 1m
    input_series:
      - {series: 'kdelay_partitions{topic="delay-orders", instance="a"}', values: 6x20}
      - {series: 'kdelay_partitions{topic="delay-orders", instance="b"}', values: 6x20}
      - {series: 'kdelay_owned_partitions{topic="delay-orders", instance="a"}', values: 4x20}
      - {series: 'kdelay_owned_partitions{topic="delay-orders", instance="b"}', values: 2x10 0x10}
    alert_rule_test:
      - {alertname: KdelayPartitionsUnowned, eval_time: 12m}
      - alertname: KdelayPartitionsUnowned
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, topic: delay-orders}
            exp_annotations: {summary: No relay that answers owns 2 of the partitions of delay-orders.}

  - name: a burst passes, a stall does not
    interval: 1m
    input_series:
      - {series: 'kdelay_overdue_seconds{topic="delay-mail", instance="a"}', values: 0 0 0 0 70 90}
      - {series: 'kdelay_overdue_seconds{topic="delay-orders", instance="a"}', values: 0x5}
      - {series: 'kdelay_overdue_seconds{topic="delay-orders", instance="b"}', values: 0+60x5}
    alert_rule_test:
      - alertname: KdelayOverdue
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, topic: delay-orders}
            exp_annotations: {summary: A record of delay-orders is 5m 0s past its time.}

  - name: a pause is no stall, until it ends, and quiets no other topic or group
    interval: 1m
    input_series:
      - {series: 'kdelay_overdue_seconds{job="shop", topic="delay-orders", instance="a"}', values: 0+60x15}
      - {series: 'kdelay_overdue_seconds{job="shop", topic="delay-orders", instance="b"}', values: 0x15}
      - {series: 'kdelay_overdue_seconds{job="shop", topic="delay-mail", instance="a"}', values: 0+60x5 0x9}
      - {series: 'kdelay_overdue_seconds{job="test", topic="delay-orders", instance="c"}', values: 0+60x5 0x9}
      - {series: 'kdelay_paused{job="shop", topic="delay-orders", instance="a"}', values: 1x10 0x4}
      - {series: 'kdelay_paused{job="shop", topic="delay-orders", instance="b"}', values: 0x15}
      - {series: 'kdelay_paused{job="shop", topic="delay-mail", instance="a"}', values: 0x15}
    alert_rule_test:
      - alertname: KdelayOverdue
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, topic: delay-mail}
            exp_annotations: {summary: A record of delay-mail is 5m 0s past its time.}
          - exp_labels: {severity: critical, job: test, topic: delay-orders}
            exp_annotations: {summary: A record of delay-orders is 5m 0s past its time.}
      - {alertname: KdelayOverdue, eval_time: 10m}
      - {alertname: KdelayOverdue, eval_time: 12m}
      - alertname: KdelayOverdue
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, topic: delay-orders}
            exp_annotations: {summary: A record of delay-orders is 15m 0s past its time.}

  - name: a backlog that drains is no alarm
    interval: 1m
    input_series:
      - {series: 'kdelay_unread_records{topic="delay-mail"}', values: 900000-100000x9 0x5}
      - {series: 'kdelay_unread_records{topic="delay-orders"}', values: 200000+100000x15}
    alert_rule_test:
      - alertname: KdelayBehind
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, topic: delay-orders}
            exp_annotations: {summary: 1.4M offsets of delay-orders are unread.}

  - name: a standby may take some minutes to warm up
    interval: 1m
    input_series:
      - {series: 'kdelay_standby_lag_records{topic="delay-orders", instance="a"}', values: 1000000-100000x9 40x10}
      - {series: 'kdelay_standby_lag_records{topic="delay-orders", instance="b"}', values: 200000+10000x20}
    alert_rule_test:
      - {alertname: KdelayStandbyBehind, eval_time: 8m}
      - alertname: KdelayStandbyBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, topic: delay-orders, instance: b}
            exp_annotations: {summary: The standbys of delay-orders on b are 400k offsets behind.}

  - name: a quota that is met now and then is no alarm
    interval: 1m
    input_series:
      - {series: 'kdelay_throttled_seconds_total{instance="a"}', values: 0+2x20}
      - {series: 'kdelay_throttled_seconds_total{instance="b"}', values: 0+30x20}
    alert_rule_test:
      - alertname: KdelayThrottled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: A Kafka quota delays b for 50% of the time.}

  - name: one slow step passes, many do not, and a stall is an engine problem
    interval: 1m
    input_series:
      - {series: 'kdelay_status_age_seconds{instance="a"}', values: 0x13 8 0}
      - {series: 'kdelay_status_age_seconds{instance="b"}', values: 3x15}
      - {series: 'kdelay_status_age_seconds{instance="c"}', values: 0+60x15}
      - {series: 'kdelay_problems{kind="engine", instance="b"}', values: 0x15}
      - {series: 'kdelay_problems{kind="engine", instance="c"}', values: 1x15}
    alert_rule_test:
      - alertname: KdelaySlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: b is often held up; its figures are 3s old on average.}

  - name: a rolling change of settings passes, one that is left half done does not
    interval: 1m
    input_series:
      - {series: 'kdelay_problems{kind="settings", instance="a"}', values: 1x8 0x12}
      - {series: 'kdelay_problems{kind="settings", instance="b"}', values: 1x20}
    alert_rule_test:
      - {alertname: KdelaySettingsDiffer, eval_time: 8m}
      - {alertname: KdelayProblem, eval_time: 20m}
      - alertname: KdelaySettingsDiffer
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "b delivers nothing, as its settings are not the group's; kdelay status names the flags."}

  - name: short transactions are normal
    interval: 1m
    input_series:
      - {series: 'kdelay_held_seconds{topic="delay-mail"}', values: 20x5}
      - {series: 'kdelay_held_seconds{topic="delay-orders"}', values: 0+60x5}
    alert_rule_test:
      - alertname: KdelayHeld
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, topic: delay-orders}
            exp_annotations: {summary: delay-orders has waited 4m 0s for a producer's open transaction or a partition's leader.}

  - name: headroom is judged against the topic's own retention
    interval: 1m
    input_series:
      - {series: 'kdelay_retention_seconds{topic="delay-mail"}', values: 3600x5}
      - {series: 'kdelay_retention_headroom_seconds{topic="delay-mail"}', values: 1800x5}
      - {series: 'kdelay_retention_seconds{topic="delay-orders"}', values: 604800x5}
      - {series: 'kdelay_retention_headroom_seconds{topic="delay-orders"}', values: 86400x5}
    alert_rule_test:
      - alertname: KdelayRetentionHeadroom
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, topic: delay-orders}
            exp_annotations: {summary: Retention may take a pending record of delay-orders in 1d 0h 0m 0s.}

  - name: a loss is seen, also if it came before the first scrape, and then clears
    interval: 1m
    input_series:
      - {series: 'kdelay_lost_offsets_total{topic="delay-quiet"}', values: 0x160}
      - {series: 'kdelay_lost_offsets_total{topic="delay-mail"}', values: _x80 500x80}
      - {series: 'kdelay_lost_offsets_total{topic="delay-orders"}', values: 0x80 1x80}
    alert_rule_test:
      - {alertname: KdelayLostOffsets, eval_time: 75m}
      - alertname: KdelayLostOffsets
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: critical, topic: delay-mail}
            exp_annotations: {summary: Kafka dropped records of delay-mail before a relay read them.}
          - exp_labels: {severity: critical, topic: delay-orders}
            exp_annotations: {summary: Kafka dropped records of delay-orders before a relay read them.}
      - {alertname: KdelayLostOffsets, eval_time: 150m}

  - name: the first dead letter is seen, and a restart is not one
    interval: 1m
    input_series:
      - {series: 'kdelay_dead_letters_total{topic="delay-mail", reason="no-time"}', values: _x20 3x40}
      - {series: 'kdelay_dead_letters_total{topic="delay-orders", reason="expired"}', values: 0x20 1x24 0x15}
      - {series: 'kdelay_dead_letters_total{topic="delay-orders", reason="rejected"}', values: 0x60}
    alert_rule_test:
      - alertname: KdelayDeadLetters
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, topic: delay-mail, reason: no-time}
            exp_annotations: {summary: Records of delay-mail were dead-lettered as no-time.}
          - exp_labels: {severity: warning, topic: delay-orders, reason: expired}
            exp_annotations: {summary: Records of delay-orders were dead-lettered as expired.}
      - {alertname: KdelayDeadLetters, eval_time: 50m}

  - name: disk is low for a large wheel, or for any
    interval: 1m
    input_series:
      - {series: 'kdelay_store_bytes{instance="roomy"}', values: 8589934592x10}
      - {series: 'kdelay_disk_free_bytes{instance="roomy"}', values: 4294967296x10}
      - {series: 'kdelay_store_bytes{instance="large"}', values: 85899345920x10}
      - {series: 'kdelay_disk_free_bytes{instance="large"}', values: 4294967296x10}
      - {series: 'kdelay_store_bytes{instance="small"}', values: 1000x10}
      - {series: 'kdelay_disk_free_bytes{instance="small"}', values: 536870912x10}
    alert_rule_test:
      - alertname: KdelayDiskLow
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: large}
            exp_annotations: {summary: large has 4GiB of disk left.}
          - exp_labels: {severity: warning, instance: small}
            exp_annotations: {summary: small has 512MiB of disk left.}

  - name: a problem raises one alert, and an ignored topic none
    interval: 1m
    input_series:
      - {series: 'kdelay_problems{kind="disk"}', values: 0x10}
      - {series: 'kdelay_problems{kind="kafka"}', values: 0x10}
      - {series: 'kdelay_problems{kind="ignored", topic="delay-stats"}', values: 1x10}
      - {series: 'kdelay_problems{kind="topic", topic="delay-orders", instance="a"}', values: 1x10}
      - {series: 'kdelay_problems{kind="topic", topic="delay-orders", instance="b"}', values: 1x10}
      - {series: 'kdelay_problems{kind="clock"}', values: 1x10}
      - {series: 'kdelay_problems{kind="engine"}', values: 1x10}
    alert_rule_test:
      - alertname: KdelayStopped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, kind: topic, topic: delay-orders}
            exp_annotations: {summary: The topic problem holds up or endangers delay-orders; the page and the log give the cure.}
          - exp_labels: {severity: critical, kind: engine}
            exp_annotations: {summary: The engine problem holds up or endangers a relay; the page and the log give the cure.}
      - alertname: KdelayProblem
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, kind: clock}
            exp_annotations: {summary: A clock problem affects a relay; the page and the log give the cure.}

  - name: dropped standbys are a warning, and hide no other disk problem
    interval: 1m
    input_series:
      - {series: 'kdelay_problems{job="well", kind="disk"}', values: 0x10}
      - {series: 'kdelay_standbys_dropped{job="well"}', values: 0x10}
      - {series: 'kdelay_problems{job="dropped", kind="disk"}', values: 1x10}
      - {series: 'kdelay_standbys_dropped{job="dropped"}', values: 1x10}
      - {series: 'kdelay_problems{job="full", kind="disk"}', values: 1x10}
      - {series: 'kdelay_standbys_dropped{job="full"}', values: 0x10}
      - {series: 'kdelay_problems{job="both", kind="disk"}', values: 2x10}
      - {series: 'kdelay_problems{job="both", kind="disk", topic="delay-orders"}', values: 1x10}
      - {series: 'kdelay_standbys_dropped{job="both"}', values: 1x10}
      - {series: 'kdelay_problems{job="older", kind="disk"}', values: 1x10}
    alert_rule_test:
      - alertname: KdelayStopped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: full, kind: disk}
            exp_annotations: &relay {summary: The disk problem holds up or endangers a relay; the page and the log give the cure.}
          - exp_labels: {severity: critical, job: both, kind: disk}
            exp_annotations: *relay
          - exp_labels: {severity: critical, job: older, kind: disk}
            exp_annotations: *relay
          - exp_labels: {severity: critical, job: both, kind: disk, topic: delay-orders}
            exp_annotations: {summary: The disk problem holds up or endangers delay-orders; the page and the log give the cure.}
      - alertname: KdelayProblem
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: dropped, kind: disk}
            exp_annotations: {summary: A disk problem affects a relay; the page and the log give the cure.}
