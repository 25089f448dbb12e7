# Alerts on what `sledger metrics` prints. Name this file in `rule_files`, and suit the thresholds to your site.
groups:
  - name: sledger-health
    rules:
      - alert: SledgerMetricsMissing
        expr: absent(sledger_part_success)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: No metrics of slurm-ledger arrive
          description: Check the job that runs `sledger metrics -o`, and that node_exporter may read its file.
      - alert: SledgerQueueNotSeen
        expr: time() - sledger_queue_seen_timestamp_seconds > 1800
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Slurm's queue was last seen {{ $value | humanizeDuration }} ago
          description: The server, slurmctld or the job that writes these metrics has stopped. Run `sledger doctor`.
      - alert: SledgerPartFailing
        expr: sledger_part_success == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The metrics of the part {{ $labels.part }} cannot be made
          description: Run `sledger metrics`, which says why.
      - alert: SledgerInboxBacklog
        expr: sledger_inbox_age_seconds > 900
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Records have waited in the store's inbox for {{ $value | humanizeDuration }}
          description: Look at the store's disk and the server's log.
      - alert: SledgerSpoolBacklog
        expr: sledger_spool_age_seconds > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Records have waited on {{ $labels.instance }} for {{ $value | humanizeDuration }}
          description: Run `sledger doctor` on that node.
      - alert: SledgerRecordsLost
        expr: >-
          increase(sledger_inbox_lost_records_total[1h]) > 0
          or increase(sledger_inbox_refused_records_total[1h]) > 0
          or increase(sledger_spool_lost_records_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: Records were lost on {{ $labels.instance }}
          description: Run `sledger doctor` there. `sledger import` takes missing jobs from sacct.
      - alert: SledgerStoreDamaged
        expr: sledger_damaged_records > 0
        labels: {severity: critical}
        annotations:
          summary: The store has set damaged records aside
          description: Run `sledger doctor` on the store's host.
      - alert: SledgerNodeSilent
        expr: sledger_node_silent == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} runs jobs and sends no measurements"
          description: Run `sledger doctor` on that node.
      - alert: SledgerMailStuck
        expr: sledger_waiting_mail_age_seconds > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Mail has waited for {{ $value | humanizeDuration }}
          description: Run `sledger doctor` on the store's host, which tries the mail server.

  - name: sledger-cluster
    rules:
      - alert: SledgerLongWaits
        expr: sledger_wait_median_seconds > 12 * 3600
        for: 2h
        labels: {severity: info}
        annotations:
          summary: Half of the last day's jobs in {{ $labels.partition }} waited over {{ $value | humanizeDuration }}
          description: "`sledger usage --by account --waits -S 1d` shows who waited."
      - alert: SledgerIdleWhileJobsWait
        expr: >-
          sledger_partition_capacity_ratio{resource="cpu", state="idle"} > 0.5
          and on (cluster, partition) sledger_longest_wait_seconds > 6 * 3600
          unless on (cluster, partition) sledger_partition_capacity_ratio{state="allocated"} > 0.8
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the CPUs of {{ $labels.partition }} are idle while jobs wait"
          description: "`sledger top -s PENDING` says why they wait."
      - alert: SledgerCapacityDown
        expr: sledger_capacity_ratio{state="down", resource=~"cpu|gpu"} > 0.1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the {{ $labels.resource }} capacity of {{ $labels.cluster }} is down"
          description: "`sinfo -R` gives the reasons."
      - alert: SledgerGpusIdle
        expr: sum by (cluster) (sledger_idle_gpus) / sum by (cluster) (sledger_running_gpus) > 0.25
        for: 2h
        labels: {severity: info}
        annotations:
          summary: Jobs leave {{ $value | humanizePercentage }} of their GPUs idle
          description: "`sledger top` marks them."
      - alert: SledgerBudgetNearlySpent
        expr: sledger_budget_used_ratio > 0.9 < 1
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.account }} has spent {{ $value | humanizePercentage }} of its budget"
          description: "`sledger accounts --budgets` says when it runs out."
