{{- if .Values.monitoring.enabled }}
{{- $job := printf "%s/%s" .Release.Namespace .Release.Name }}
{{- $labels := merge (include "elenco.labels" (list . "monitoring") | fromYaml) .Values.monitoring.labels }}
# Every gateway gives the whole cluster's metrics. A ServiceMonitor would scrape each, and multiply every sum.
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata:
  name: {{ .Release.Name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  scrapeInterval: 15s
  staticConfigs:
    - targets: ["{{ .Release.Name }}-gateway.{{ .Release.Namespace }}.svc:9090"]
  relabelings:
    - {action: replace, targetLabel: job, replacement: {{ quote $job }}}
    - {action: replace, targetLabel: namespace, replacement: {{ quote .Release.Namespace }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}-ray
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "elenco.release" . | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [head, worker, state]}
  podMetricsEndpoints:
    - port: metrics
      authorization:
        credentials: {name: {{ include "elenco.tokenSecret" . | quote }}, key: auth_token}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | replace `job="elenco"` (printf "job=%q" $job) | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "elenco.metadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  elenco.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
