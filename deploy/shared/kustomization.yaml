# One read-only policyc for many controllers, at policyc.policyc.svc:50051 with mutual TLS.
# It needs the Secret policyc-tls, with tls.crt, tls.key and ca.crt.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: policyc
resources:
  - ../roles
  - identity.yaml
  - server.yaml
