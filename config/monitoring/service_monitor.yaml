# Prometheus scrapes as the service account dlock-metrics-reader, whose token
# can read metrics and nothing else.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: dlock
  namespace: dlock-system
  labels: {app.kubernetes.io/name: dlock}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: dlock, app.kubernetes.io/component: metrics}
  endpoints:
    - port: metrics
      scheme: https
      interval: 30s
      authorization:
        credentials: {name: dlock-metrics-reader, key: token}
      # Each replica signs its own certificate for this port.
      tlsConfig: {insecureSkipVerify: true}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dlock-metrics-reader
  namespace: dlock-system
  labels: {app.kubernetes.io/name: dlock}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: dlock-metrics-reader
  namespace: dlock-system
  labels: {app.kubernetes.io/name: dlock}
  annotations: {kubernetes.io/service-account.name: dlock-metrics-reader}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dlock-metrics-reader
  labels: {app.kubernetes.io/name: dlock}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dlock-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: dlock-metrics-reader, namespace: dlock-system}
