apiVersion: v1
kind: Namespace
metadata:
  name: policyc
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: controller
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: controller}
    spec:
      serviceAccountName: controller
      containers:
        - name: controller
          image: controller
          readinessProbe:
            httpGet: {port: 8081, path: /readyz}
          volumeMounts:
            - {name: certificates, mountPath: /certs, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: certificates
          secret: {secretName: controller-tls}
---
apiVersion: v1
kind: Service
metadata:
  name: policyc-svc
spec:
  ports:
    - {port: 443, targetPort: 9443}
  selector: {app.kubernetes.io/name: controller}
