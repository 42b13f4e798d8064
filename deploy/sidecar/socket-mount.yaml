# Only a value for kustomize to copy; it is not in the output.
apiVersion: v1
kind: ConfigMap
metadata:
  name: policyc-socket-mount
  annotations:
    config.kubernetes.io/local-config: "true"
data:
  mountPath: /run/policyc
