# Generated from config/rbac/operator.yaml by `make generate`. DO NOT EDIT.
# What the operator may do. It sees Secrets in its own namespace only.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dlock
  namespace: dlock-system
  labels: {app.kubernetes.io/name: dlock}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dlock
  labels: {app.kubernetes.io/name: dlock}
rules:
  - apiGroups: [dlock.io]
    resources: [distributedlocks, lockhistories]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [dlock.io]
    resources: [lockbackends]
    verbs: [get, list, watch, create, update, patch]
  - apiGroups: [dlock.io]
    resources: [distributedlocks/status, distributedlocks/finalizers, lockbackends/status]
    verbs: [get, update, patch]
  # To lift a pod's gate, to end a pod that must not run, and to stop a holder.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes, namespaces]
    verbs: [get, list, watch]
  # To find the scheduled time for dlock.io/once-per.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # To tell a slow image pull from a volume that will not mount.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # To check who reads metrics, and who breaks a pod's lock.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # To keep the CA bundle current.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [dlock]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: dlock
  labels: {app.kubernetes.io/name: dlock}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dlock}
subjects:
  - {kind: ServiceAccount, name: dlock, namespace: dlock-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dlock
  namespace: dlock-system
  labels: {app.kubernetes.io/name: dlock}
rules:
  # The election, and the once records of backends that have no store.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [dlock-webhook]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dlock
  namespace: dlock-system
  labels: {app.kubernetes.io/name: dlock}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dlock}
subjects:
  - {kind: ServiceAccount, name: dlock, namespace: dlock-system}
---
# Nodes' heartbeats say whether a vanished pod has had time to stop.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dlock
  namespace: kube-node-lease
  labels: {app.kubernetes.io/name: dlock}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dlock
  namespace: kube-node-lease
  labels: {app.kubernetes.io/name: dlock}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dlock}
subjects:
  - {kind: ServiceAccount, name: dlock, namespace: dlock-system}
