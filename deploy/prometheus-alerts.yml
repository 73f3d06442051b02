# Alert rules for corecast. The first expects the scrape job to be named "corecast".
groups:
  - name: corecast
    rules:
      - alert: CorecastDown
        expr: up{job="corecast"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          description: See `systemctl status corecast` and `journalctl -u corecast`.

      - alert: CorecastShardStuck
        expr: corecast_shard_up == 0
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} has stopped responding"
          description: One stuck shard holds up the messages of all. Restart the broker.

      - alert: CorecastRestarted
        expr: resets(corecast_process_uptime_seconds[15m]) > 0
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} has restarted"
          description: Subscribers missed whatever was published before they came back.

      - alert: CorecastBudgetNearlyUsed
        expr: corecast_budget_used_bytes / corecast_budget_bytes > 0.8
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of maxmemory-clients"
          description: Evictions are near. In CLIENT LIST, the slow subscribers have a large omem.

      - alert: CorecastEvictingClients
        expr: increase(corecast_evictions_total{reason!="gap"}[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} disconnects slow clients ({{ $labels.reason }})"
          description: They have lost messages. The log names them.

      - alert: CorecastConnectionsNearLimit
        expr: sum without (shard) (corecast_connections) / corecast_connections_limit > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of maxclients"
          description: Raise maxclients and the limit on open files, or find who leaks connections.

      - alert: CorecastRejectingConnections
        expr: increase(corecast_connections_rejected_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} turns connections away"
          description: Compare the number of connections with maxclients.

      - alert: CorecastSlowDelivery
        expr: histogram_quantile(0.99, rate(corecast_transit_seconds_bucket[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "1% of deliveries spend over {{ $value | humanizeDuration }} in {{ $labels.instance }}"
          description: The cores are overloaded, or share their CPUs with other work.

      - alert: CorecastDroppingLogLines
        expr: increase(corecast_log_dropped_lines_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} drops lines of its log"
          description: The journal, pipe or disk that takes the log is stuck or slow.

      - alert: CorecastBridgeDown
        expr: corecast_bridge_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has lost its bridge to Redis"
          description: Neither side gets the other's messages. INFO bridge says what fails.

      - alert: CorecastLinkDown
        expr: corecast_link_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is cut off from the other nodes"
          description: It refuses publishes after nats-timeout, unless nats-ack is local. The log says what fails.

      - alert: CorecastLinkDroppingMessages
        expr: increase(corecast_link_dropped_bytes_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} drops messages for the other nodes"
          description: They will disconnect their subscribers. Restore the link, or raise nats-buffer.

      - alert: CorecastLinkGap
        expr: increase(corecast_link_gaps_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has missed messages of other nodes"
          description: It has disconnected all its subscribers. The log gives the reason.

      - alert: CorecastLinkLagging
        expr: corecast_link_unsent_bytes > 4 * 1024 * 1024 or corecast_link_unread_parcels > 1000
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is behind with its link to NATS"
          description: Messages are late, and publishers may be slowed. Look at NATS, the network and the CPU.

      - alert: CorecastPeersNotAnswering
        expr: increase(corecast_link_unanswered_queries_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refuses PUBSUB queries that it cannot answer for all nodes"
          description: Its link was down, or another node has died or is overloaded.
