groups:
  - name: finetune-operator
    interval: 1m
    rules:
      - alert: FineTuneOperatorDown
        expr: absent(finetune_acting == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of finetune-operator acts. Running jobs go on, and new ones do not start.
      - alert: FineTuneReconcilesFailing
        expr: sum(rate(finetune_reconcile_errors_total[10m])) > 0.02
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: finetune-operator keeps failing on at least one job. Its log has the job's UID and the cause.
      - alert: FineTuneReportsRefused
        expr: sum(rate(finetune_reports_total{code!="200"}[10m])) > 0.02
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Progress reports are refused, so a status is stale or a pod is sending forged ones.
      - alert: FineTuneCheckpointOld
        expr: max by (job_namespace, queue) (finetune_checkpoint_age_seconds) > 7200
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job in {{ $labels.job_namespace }} has not saved for two hours. A lost node would cost that much.
      - alert: FineTuneQueueStuck
        expr: |
          sum by (job_namespace, queue) (finetune_jobs{phase="Queued"})
          unless sum by (job_namespace, queue) (finetune_jobs{phase=~"Starting|Running"})
        for: 6h
        labels: {severity: info}
        annotations:
          summary: Jobs in {{ $labels.job_namespace }}/{{ $labels.queue }} wait, and none has run for six hours.
