# The Redis that an operator would bring.
apiVersion: v1
kind: Secret
metadata: {name: redis}
stringData: {password: rehearsal}
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app.kubernetes.io/component: redis}
  ports: [{port: 6379}]
---
apiVersion: v1
kind: Pod
metadata:
  name: redis
  labels: {app.kubernetes.io/component: redis}
spec:
  automountServiceAccountToken: false
  securityContext: {runAsNonRoot: true, runAsUser: 999, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: redis
      image: redis:7
      command: [redis-server, --requirepass, rehearsal, --save, ""]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
