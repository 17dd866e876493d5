apiVersion: batch/v1
kind: Job
metadata:
  {{- include "elenco.metadata" (list . "load-test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "elenco.labels" (list . "load-test") | nindent 8 }}
    spec:
      {{- include "elenco.pod" (list . 1000) | nindent 6 }}
      automountServiceAccountToken: false
      restartPolicy: Never
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: load-test
          image: {{ include "elenco.appImage" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- include "elenco.container" (dict "cpu" "500m" "memory" "1Gi") | nindent 10 }}
          workingDir: /tmp
          command: [elenco, loadtest, "--url=http://{{ .Release.Name }}-gateway.{{ .Release.Namespace }}.svc"]
          args: {{ toJson .Values.loadTest.args }}
          env:
            - name: ELENCO_API_KEY
              valueFrom:
                secretKeyRef:
                  name: {{ include "elenco.keysSecret" . | quote }}
                  key: {{ if .Values.gateway.keysSecret }}ELENCO_API_KEY{{ else }}ELENCO_API_KEYS{{ end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
