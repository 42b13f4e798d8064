# Adds policyc to every Deployment of the kustomization that lists this under `components`, except
# those labelled policyc-sidecar=false. The first container reaches it at unix:///run/policyc/policyc.sock.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - socket-mount.yaml
patches:
  - path: sidecar.yaml
    target: {kind: Deployment, labelSelector: policyc-sidecar!=false}
# A patch would have to know the container's name.
replacements:
  - source: {kind: ConfigMap, name: policyc-socket-mount, fieldPath: data.mountPath}
    targets:
      - select: {kind: Deployment, labelSelector: policyc-sidecar!=false}
        fieldPaths: ["spec.template.spec.containers.0.volumeMounts.[name=policyc-socket].mountPath"]
        options: {create: true}
