# Ready once the claim in ./hold is granted. What needs the lock goes in another
# Kustomization, with dependsOn: [{name: orders-db-hold}].
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: orders-db-hold
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./hold
  targetNamespace: shop
  interval: 10m
  timeout: 5m
  wait: true # for the grant
  prune: true # so that removing this Kustomization from Git releases the lock
