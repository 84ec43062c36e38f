# Generated from config/webhook/manifests.yaml by `make generate`. DO NOT EDIT.
# The webhooks fail closed, so their conditions decide what a dead operator
# blocks: only a request that makes, changes or breaks a lock.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: dlock
  labels: {app.kubernetes.io/name: dlock}
webhooks:
  - name: pods.dlock.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: dlock-webhook, namespace: dlock-system, path: /mutate-pod}
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 5
    reinvocationPolicy: IfNeeded # to reach containers that other webhooks add
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: not-the-operator
        expression: request.userInfo.username != 'system:serviceaccount:dlock-system:dlock'
      - name: changes-an-annotation-or-the-gate
        expression: >-
          [[object, oldObject], [oldObject, object]].exists(pair, pair[0] != null &&
            pair[0].metadata.?annotations.orValue({}).exists(name, name.lowerAscii().startsWith('dlock.io/') &&
              (pair[1] == null || pair[1].metadata.?annotations[?name] != pair[0].metadata.?annotations[?name]))) ||
          [object, oldObject].exists_one(pod, pod != null &&
            pod.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'dlock.io/lock'))
  - name: claims.dlock.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: dlock-webhook, namespace: dlock-system, path: /mutate-claim}
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 5
    rules:
      - {apiGroups: [dlock.io], apiVersions: [v1alpha1], resources: [distributedlocks], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: not-the-operator
        expression: request.userInfo.username != 'system:serviceaccount:dlock-system:dlock'
      - name: more-than-a-truthful-request-or-a-renewal
        expression: >-
          oldObject == null && object.?metadata.?annotations[?'dlock.io/requested-by'].orValue('') != request.userInfo.username ||
          [[object, oldObject], [oldObject, object]].exists(pair, pair[0] != null &&
            pair[0].?metadata.?annotations.orValue({}).exists(name, name.lowerAscii().startsWith('dlock.io/') &&
              !(name in ['dlock.io/renewed-at', 'dlock.io/retry']) &&
              (pair[1] == null ? name != 'dlock.io/requested-by' :
                pair[1].metadata.?annotations[?name] != pair[0].metadata.?annotations[?name]))) ||
          oldObject != null && 'dlock.io/holder' in oldObject.metadata.?finalizers.orValue([]) &&
            !('dlock.io/holder' in object.metadata.?finalizers.orValue([]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: dlock
  labels: {app.kubernetes.io/name: dlock}
webhooks:
  - name: pods.dlock.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: dlock-webhook, namespace: dlock-system, path: /validate-pod}
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 5
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: not-the-operator
        expression: request.userInfo.username != 'system:serviceaccount:dlock-system:dlock'
      - name: changes-an-annotation-or-the-gate
        expression: >-
          [[object, oldObject], [oldObject, object]].exists(pair, pair[0] != null &&
            pair[0].metadata.?annotations.orValue({}).exists(name, name.lowerAscii().startsWith('dlock.io/') &&
              (pair[1] == null || pair[1].metadata.?annotations[?name] != pair[0].metadata.?annotations[?name]))) ||
          [object, oldObject].exists_one(pod, pod != null &&
            pod.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'dlock.io/lock')) ||
          [oldObject == null ? object.metadata.?labels.orValue({}) : {}, object.metadata.?annotations.orValue({})].exists(names,
            names.exists(name, (oldObject == null || !(name in oldObject.metadata.?annotations.orValue({}))) &&
              name.matches('(?i)^(dlocks?([.][a-z]+)?|(dock|dlck|dlok|dloc|dlcok|dolck|ldock|d-lock)[.]io)[./]lock$'))) ||
          oldObject == null &&
            object.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('').contains('"dlock.io/lock":null')
  - name: workloads.dlock.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: dlock-webhook, namespace: dlock-system, path: /validate-workload}
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 5
    rules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets, replicasets], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [replicationcontrollers], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: has-an-annotation
        expression: >-
          [dyn(object), dyn(object.spec.?jobTemplate.orValue({})), dyn(object.spec.?jobTemplate.?spec.orValue(object.spec).?template.orValue({}))].exists(part,
            part.?metadata.?annotations.orValue({}).exists(name, name.lowerAscii().startsWith('dlock.io/')) ||
            [part.?metadata.?labels.orValue({}), part.?metadata.?annotations.orValue({})].exists(names,
              names.exists(name, name.matches('(?i)^(dlocks?([.][a-z]+)?|(dock|dlck|dlok|dloc|dlcok|dolck|ldock|d-lock)[.]io)[./]lock$')))) ||
          object.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('').contains('"dlock.io/lock":null')
      - name: not-made-by-a-deployment-or-cronjob
        expression: >-
          !object.metadata.?ownerReferences.orValue([]).exists(owner,
            owner.apiVersion + '/' + owner.kind in ['apps/v1/Deployment', 'batch/v1/CronJob'])
      - name: more-than-housekeeping
        expression: >-
          oldObject == null ||
          ['template', 'jobTemplate', 'strategy'].exists(field, object.spec[?field] != oldObject.spec[?field]) ||
          object.spec.?replicas.orValue(0) > oldObject.spec.?replicas.orValue(0) ||
          object.metadata.?annotations.orValue({}).exists(name, name.lowerAscii().startsWith('dlock.io/') &&
            !(name in oldObject.metadata.?annotations.orValue({})))
  - name: claims.dlock.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: dlock-webhook, namespace: dlock-system, path: /validate-claim}
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 5
    rules:
      - {apiGroups: [dlock.io], apiVersions: [v1alpha1], resources: [distributedlocks], operations: [UPDATE]}
    matchConditions:
      - name: not-the-operator
        expression: request.userInfo.username != 'system:serviceaccount:dlock-system:dlock'
      - name: more-than-a-renewal
        expression: >-
          [[object, oldObject], [oldObject, object]].exists(pair,
            pair[0].metadata.?annotations.orValue({}).exists(name, name.lowerAscii().startsWith('dlock.io/') &&
              !(name in ['dlock.io/renewed-at', 'dlock.io/retry']) &&
              pair[1].metadata.?annotations[?name] != pair[0].metadata.?annotations[?name])) ||
          'dlock.io/holder' in oldObject.metadata.?finalizers.orValue([]) &&
            !('dlock.io/holder' in object.metadata.?finalizers.orValue([])) ||
          'dlock.io/gated' in oldObject.metadata.?annotations.orValue({}) &&
            (object.spec.?ttl != oldObject.spec.?ttl || object.spec.?waitTimeout != oldObject.spec.?waitTimeout)
  # This one only warns, so it fails open: the finalizer is what keeps the lock.
  - name: claim-deletions.dlock.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: dlock-webhook, namespace: dlock-system, path: /warn-claim-deletion}
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 2
    rules:
      - {apiGroups: [dlock.io], apiVersions: [v1alpha1], resources: [distributedlocks], operations: [DELETE]}
    objectSelector: # far cheaper for the API server than a condition, and every release meets it
      matchLabels: {dlock.io/gated: "true"}
    matchConditions:
      - name: not-the-operator
        expression: request.userInfo.username != 'system:serviceaccount:dlock-system:dlock'
      - name: held
        expression: oldObject.?status.?phase.orValue('') in ['Held', 'Stopping']
