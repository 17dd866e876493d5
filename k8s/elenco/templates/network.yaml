{{- /* A peer: the release's pods of some components, from (list $ COMPONENTS). */}}
{{- define "elenco.peer" -}}
podSelector:
  matchLabels: {{- include "elenco.release" (first .) | nindent 4 }}
  matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: [{{ last . }}]}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
# Only what comes in is limited. Where models and tools are is the app's affair.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "elenco.metadata" (list . "ray") | nindent 2 }}
spec:
  {{- include "elenco.peer" (list . "head, worker, state, gateway") | nindent 2 }}
  ingress:
    - from: # Ray's processes call each other on any port, and a shard listens for links on any port
        - {{- include "elenco.peer" (list . "head, worker, state, gateway") | nindent 10 }}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Values.monitoring.namespace }}}
      ports:
        - port: metrics
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "elenco.metadata" (list . "gateway") | nindent 2 }}
spec:
  {{- include "elenco.peer" (list . "gateway") | nindent 2 }}
  ingress:
    - ports:
        - port: http
      {{- with .Values.networkPolicy.clients }}
      from:
        - {{- include "elenco.peer" (list $ "load-test") | nindent 10 }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "elenco.metadata" (list . "backends") | nindent 2 }}
spec:
  {{- include "elenco.peer" (list . "postgres, model") | nindent 2 }}
  ingress:
    - from:
        - {{- include "elenco.peer" (list . "head, worker, state, gateway") | nindent 10 }}
{{- end }}
