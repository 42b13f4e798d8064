# The controller with its sidecar and rights. It needs Kyverno's CRDs, both images, and the Secret
# controller-tls (tls.crt, tls.key, ca.crt) for policyc-svc.policyc.svc, whose authority also goes
# into policy-defaults.yaml as the caBundle.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: policyc
resources:
  - ../../../deploy/roles
  - controller.yaml
  - bindings.yaml
  - generated-kinds.yaml
  - policy-defaults.yaml
components:
  - ../../../deploy/sidecar
  - ../../../deploy/allow-writes
