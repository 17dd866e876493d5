{{/* What every pod has, from (list $ USER_ID). With the next, it meets the `restricted` standard. */}}
{{- define "elenco.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What every container has, from values with `cpu` and `memory`. A limit on CPU would stall event loops. */}}
{{- define "elenco.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources:
  requests: {cpu: {{ quote .cpu }}, memory: {{ .memory }}}
  limits: {memory: {{ .memory }}}
{{- end }}

{{/* The pod of a Ray node, from (list $ VALUES): the head, a worker, a state pod or a gateway. */}}
{{- define "elenco.nodePod" -}}
{{ include "elenco.pod" (list (first .) 1000) }}
{{- with (last .).nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with (last .).tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
volumes:
  - {name: tmp, emptyDir: {}}
  - {name: home, emptyDir: {}}
  - {name: shared-mem, emptyDir: {medium: Memory}}
  # Optional, since KubeRay's job that cleans Redis copies the head's pod after the release has gone.
  - {name: ray-config, configMap: {name: {{ (first .).Release.Name }}-ray, optional: true}}
  {{- range (first .).Values.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "elenco.nodeMounts" -}}
- {name: tmp, mountPath: /tmp}
- {name: home, mountPath: /home/elenco}
- {name: shared-mem, mountPath: /dev/shm}
- {name: ray-config, mountPath: /home/elenco/ray_bootstrap_config.yaml, subPath: ray_bootstrap_config.yaml}
{{- range .Values.volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "elenco.nodeEnv" -}}
- {name: HOME, value: /home/elenco}
- {name: RAY_USAGE_STATS_ENABLED, value: "0"}
- {name: RAY_USAGE_STATS_REPORT_URL, value: "disabled://"} # opting out is itself reported
- {name: RAY_worker_niceness, value: "0"}
# Hosts then log to their pod, and not to files in it.
- {name: RAY_LOG_TO_STDERR, value: "1"}
- {name: RAY_BACKEND_LOG_LEVEL, value: warning}
- {name: RAY_LOGGER_LEVEL, value: warning}
# How long a node waits for a lost head. Without Redis, the next head will not know it.
- {name: RAY_gcs_rpc_server_reconnect_timeout_s, value: "{{ if .Values.head.redis.address }}600{{ else }}20{{ end }}"}
{{- end }}

{{/* For pods that run the app's code. It continues a container's `env`. */}}
{{- define "elenco.appEnv" -}}
{{- range $name, $value := .Values.app.env }}
  - {name: {{ quote $name }}, value: {{ quote $value }}}
{{- end }}
{{- with .Values.app.secrets }}
envFrom:
  {{- range . }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}
{{- end }}

{{/* The same pods' identity and spread, from (list $ COMPONENT). */}}
{{- define "elenco.appPod" -}}
{{- with (first .).Values.app.serviceAccount -}}
serviceAccountName: {{ quote . }}
{{- else -}}
automountServiceAccountToken: false
{{- end }}
{{ include "elenco.spread" . }}
{{- end }}

{{/* From (list $ COMPONENT). */}}
{{- define "elenco.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "elenco.labels" . | nindent 8 }}
{{- end }}
