# Alerts for the metrics of pathlock's agents. Name this file under rule_files in prometheus.yml, and scrape the agents
# in a job called pathlock. Every agent reports the figures that come from the database, so those rules take the max.
groups:
  - name: pathlock
    rules:
      - alert: PathlockAgentDown
        expr: up{job="pathlock"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer.
      - alert: PathlockNoAgent
        expr: absent(up{job="pathlock"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No agent answers, so no file is handled and the other alerts cannot fire.
      - alert: PathlockAgentNotReady
        expr: pathlock_healthy == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The agent on {{ $labels.instance }} lacks its database, a share or space. Its /readyz says which.
      - alert: PathlockLocksLost
        expr: increase(pathlock_locks_lost_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The agent on {{ $labels.instance }} has lost locks to a stall or an outage.
      - alert: PathlockJobSlow
        expr: pathlock_longest_job_seconds > 3600
        labels: { severity: warning }
        annotations:
          summary: A job on {{ $labels.instance }} has run for over an hour. If it hangs, run pathlock cancel.
      - alert: PathlockRuleFailures
        expr: max by (rule) (pathlock_backlog{state="failed"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Rule {{ $labels.rule }} has failures. Run pathlock failed.
      - alert: PathlockBacklogOld
        expr: max by (rule) (pathlock_backlog_oldest_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Rule {{ $labels.rule }} has a file that has waited for over 15 minutes. Run pathlock status.
      - alert: PathlockFeedOverdue
        expr: max by (rule) (pathlock_rule_overdue) == 1
        labels: { severity: warning }
        annotations:
          summary: Rule {{ $labels.rule }} expects a file that has not come.
      - alert: PathlockRulePaused
        expr: max by (rule) (pathlock_rule_paused) == 1
        for: 12h
        labels: { severity: warning }
        annotations:
          summary: Rule {{ $labels.rule }} has been paused for half a day.
      - alert: PathlockQueueFailures
        expr: max by (queue) (pathlock_queue_messages{state="failed"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Queue {{ $labels.queue }} has failed messages. Run pathlock queue list.
      - alert: PathlockQueueOld
        expr: max by (queue) (pathlock_queue_oldest_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Queue {{ $labels.queue }} has a message that has waited for over 15 minutes.
      - alert: PathlockPeriodicJobLate
        expr: max by (lock) (pathlock_periodic_success_age_seconds > 2 * pathlock_periodic_period_seconds)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The job under {{ $labels.lock }} has not succeeded for two of its periods.
      - alert: PathlockPeriodicJobFailed
        expr: max by (lock) (pathlock_periodic_failed) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The last run under {{ $labels.lock }} has failed.
