# Without the Prometheus Operator, load what is under spec as a rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: dlock
  namespace: dlock-system
  labels: {app.kubernetes.io/name: dlock}
spec:
  groups:
    - name: dlock
      rules:
        - alert: DlockNoLeader
          expr: absent(dlock_leader == 1)
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: No dlock operator leads, so no lock is granted or handed on.
            description: |
              Run `kubectl -n dlock-system get pods,lease` and read the pods' logs. Holders keep their
              locks, but leases in etcd, Redis and ZooKeeper run out if no replica is left to renew them.
              If a replica does lead, Prometheus cannot scrape it: check the target and its token.

        - alert: DlockBackendDown
          expr: max by (backend) (dlock_backend_up and on (job, instance) dlock_leader == 1) == 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: The operator cannot use backend {{ $labels.backend }}.
            description: |
              `kubectl get lockbackends -o wide` gives the cause. Repair the store, its addresses or its
              Secret; the operator needs no restart. Until then claims wait and, under
              onOutage: StopHolders, holders are stopped before their leases end.

        - alert: DlockLockLost
          expr: sum by (backend) (increase(dlock_losses_total[10m])) > 0
          labels: {severity: critical}
          annotations:
            summary: A holder lost its lock on backend {{ $labels.backend }}.
            description: |
              `dlock status -A` shows holders that are still Stopping, and `dlock history -A --since 1h`
              those that ended as Lost. Check that their work was not left half done, and whether another
              cluster or program held the key meanwhile. Then find out why the store lost or let go the entry.

        - alert: DlockLockRetaken
          expr: sum by (backend) (increase(dlock_retakes_total[10m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Backend {{ $labels.backend }} dropped a held lock, and the operator took it again.
            description: |
              This cluster had no second holder, but another cluster or program could have had the key in
              between. Look for a failover, restore, flush or eviction in the store.

        - alert: DlockReleasesFailing
          expr: sum by (backend) (increase(dlock_release_failures_total[5m])) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Releases keep failing on backend {{ $labels.backend }}.
            description: |
              The operator retries them; meanwhile those keys stay taken in the store. Its log has the
              store's error. Check that the store has a quorum and free space, and that the operator's
              user may delete there. Do not delete entries by hand.

        - alert: DlockHolderNotRunning
          expr: max by (backend) (dlock_oldest_stall_seconds) > 600
          labels: {severity: warning}
          annotations:
            summary: A holder on backend {{ $labels.backend }} has for 10 minutes been unable to run or to stop.
            description: |
              `dlock status -A` names it and the remedy. Repair or delete a pod that cannot start. If its node
              is unreachable, make sure that the machine is off, then delete the Node or taint it
              out-of-service. Use `dlock break --force` only when you know that the holder has stopped.

        - alert: DlockWaitTimeouts
          expr: sum by (backend) (increase(dlock_timeouts_total[10m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Claims on backend {{ $labels.backend }} gave up waiting.
            description: |
              Their work did not run. `kubectl get events -A --field-selector reason=LockTimedOut` names the
              keys, and `dlock history KEY --since 1h` who held them. Shorten those holds or raise the
              waitTimeout.

        - alert: DlockHistoryBehind
          expr: sum(increase(dlock_history_failures_total[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The operator cannot write lock history.
            description: |
              Locks work, and the operator keeps the holds in memory. Its log line "history is behind" names
              the namespace and the cause, such as a quota or an admission policy on lockhistories.dlock.io.
