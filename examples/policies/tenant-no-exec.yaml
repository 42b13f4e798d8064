# A tenant's policy puts only its own namespace behind the webhook.
apiVersion: kyverno.io/v1
kind: Policy
metadata:
  name: no-exec
  namespace: payments
spec:
  background: false
  rules:
    - name: no-exec
      match:
        any:
          - resources:
              kinds: [Pod/exec]
              operations: [CONNECT]
      validate:
        failureAction: Enforce
        message: Nobody may open a shell in this namespace.
        deny: {}
