# Prometheus alert rules, for a scrape job named penstock. The thresholds are starting points. See docs/monitoring.md.
groups:
  - name: penstock
    rules:
      - alert: PenstockNodeDown
        expr: up{job="penstock"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          description: "Check that the process runs, and read the end of its log."
      - alert: PenstockNodeNotReady
        expr: penstock_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready"
          description: "Its /ready page gives the reason."
      - alert: PenstockShardStuck
        expr: penstock_shard_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} does not answer"
          description: "Look for a hung disk or a process that takes its core, and else restart the node."
      - alert: PenstockNoActiveController
        expr: sum by (job) (penstock_controller_active) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No controller is active, so no leader can be elected"
          description: "Bring back a majority of the voters."
      - alert: PenstockPartitionsLeaderless
        expr: max by (job) (penstock_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader"
          description: "Bring back their replicas. kafka-topics.sh --describe --unavailable-partitions lists them."
      - alert: PenstockPartitionsUnderMinimum
        expr: penstock_under_min_isr_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes to {{ $value }} partitions"
          description: "Bring back their followers. kafka-topics.sh --describe --under-min-isr-partitions lists them."
      - alert: PenstockPartitionsUnderReplicated
        expr: penstock_under_replicated_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} leads {{ $value }} under-replicated partitions"
          description: "Find the broker that is down, or that has penstock_out_of_sync_replicas."
      - alert: PenstockIsrFlapping
        expr: increase(penstock_isr_shrinks_total[5m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Followers of {{ $labels.instance }} keep falling out of sync"
          description: "Its log names them. Check their disks and the network."
      - alert: PenstockDiskOffline
        expr: penstock_disk_online == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} is offline"
          description: "The log says why. Repair or replace the disk."
      - alert: PenstockDiskFull
        expr: penstock_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} refuses writes"
          description: "Delete records or move replicas. If the log says that the index is full, raise memory.bytes."
      - alert: PenstockDiskFilling
        expr: penstock_disk_free_bytes / penstock_disk_size_bytes < 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          description: "Shorten retention, move replicas, or add a disk."
      - alert: PenstockDiskSlow
        expr: histogram_quantile(0.99, rate(penstock_disk_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits to {{ $labels.dir }} on {{ $labels.instance }} take {{ $value | humanizeDuration }}"
          description: "Check the drive's health, and what else writes to it."
      - alert: PenstockDiskDamaged
        expr: penstock_disk_damaged_ranges > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has damaged records that are not mended"
          description: "The log names the partitions, and says whether a good copy is left."
      - alert: PenstockShardSaturated
        expr: rate(penstock_shard_cpu_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} uses all of its core"
          description: "Spread the busy topics over more partitions, or add cores or brokers."
      - alert: PenstockDescriptorsLow
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) penstock_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its descriptors"
          description: "Raise LimitNOFILE, or find the client that leaks connections."
      - alert: PenstockConsumerFallingBehind
        expr: penstock_consumer_lag_records > 100000 and deriv(penstock_consumer_lag_records[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value | humanize }} records behind on {{ $labels.topic }}, and losing ground"
          description: "Add consumers, or delete the group if it is no longer used."
