image: registry.example.com/dlock:v1
imagePullPolicy: Always
imagePullSecrets: [{name: registry}]
replicas: 3
args: [--log-level=debug]
resources: {requests: {memory: 1Gi}}
nodeSelector: {pool: system}
tolerations: [{operator: Exists}]
affinity: {nodeAffinity: {}}
priorityClassName: system-cluster-critical
podAnnotations: {team: platform}
monitoring: {enabled: true, labels: {release: prometheus}}
backends:
  default: {kubernetes: {}, namespaceSelector: {}}
