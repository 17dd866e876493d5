{{- if include "elenco.mocked" . }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "elenco.metadata" (list . "model") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "elenco.labels" (list . "model") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "elenco.labels" (list . "model") | nindent 8 }}
    spec:
      {{- include "elenco.pod" (list . 1000) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: model
          image: {{ include "elenco.rayImage" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- include "elenco.container" (dict "cpu" "100m" "memory" "512Mi") | nindent 10 }}
          command: [elenco, mock-model, --host=0.0.0.0, --port=8100]
          ports:
            - {name: http, containerPort: 8100}
          readinessProbe:
            httpGet: {path: /v1/stats, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5}
---
apiVersion: v1
kind: Service
metadata: {{- include "elenco.metadata" (list . "model") | nindent 2 }}
spec:
  selector: {{- include "elenco.labels" (list . "model") | nindent 4 }}
  ports:
    - {name: http, port: 8100, targetPort: http}
{{- end }}
