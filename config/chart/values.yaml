# The operator's image. None is published: build one with `make dist IMG=NAME`.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
# More flags for `dlock operator`, such as --log-level=debug.
args: []

# These are merged into the operator's pods.
resources: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}

# A ServiceMonitor, the alerts and a dashboard for Grafana's sidecar. This needs the Prometheus Operator.
monitoring:
  enabled: false
  # The labels by which your Prometheus selects monitors and rules, such as release: kube-prometheus-stack.
  labels: {}

# LockBackends, as name: spec. For example:
#   redis:
#     redis: {addresses: ["redis.data.svc:6379"]}
#     secretName: redis-auth
#     namespaceSelector: {}
backends: {}
