# Held for as long as its Kustomization, ../sync.yaml, is in Git.
apiVersion: dlock.io/v1alpha1
kind: DistributedLock
metadata:
  name: database-upgrade
spec:
  key: orders-db
  description: Moving to the next major version
