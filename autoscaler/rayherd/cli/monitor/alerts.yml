# Prometheus alert rules for rayherd. Save them in a file, and list that under `rule_files`.
groups:
  - name: rayherd
    rules:
      - alert: RayClusterUnhealthy
        expr: rayherd_cluster_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The Ray cluster {{ $labels.cluster }} is unhealthy. `rayherd status` says why."

      # Raise the limit if cron runs less often than every 5 minutes.
      - alert: RayherdNotReconciling
        expr: time() - max_over_time(rayherd_last_pass_timestamp_seconds[1d]) > 600
        labels: {severity: critical}
        annotations:
          summary: "rayherd has not reconciled {{ $labels.cluster }} for 10 minutes."

      - alert: RayherdConfigInvalid
        expr: rayherd_config_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The files of {{ $labels.cluster }} have errors. `rayherd validate` lists them."

      - alert: RayherdRolloutHalted
        expr: rayherd_rollout_halted == 1
        labels: {severity: warning}
        annotations:
          summary: "An edit has failed on {{ $labels.cluster }}. See `rayherd rollout status`."

      - alert: RayHostSick
        expr: rayherd_host_sick == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} fails a health check. See `rayherd explain`."

      - alert: RayDemandInfeasible
        expr: rayherd_demand{state="infeasible"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Work on {{ $labels.cluster }} asks for resources that no host has."
