{{/* The RayCluster's spec, but for its groups of workers. KubeRay adds the commands, the token and the probes. */}}
{{- define "elenco.clusterOptions" -}}
rayVersion: {{ .Chart.Annotations.rayVersion }}
authOptions:
  mode: token
  secretName: {{ include "elenco.tokenSecret" . | quote }}
{{- if .Values.head.redis.address }}
gcsFaultToleranceOptions:
  redisAddress: {{ quote .Values.head.redis.address }}
  {{- with .Values.head.redis.passwordSecret }}
  redisPassword:
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: password}
  {{- end }}
{{- end }}
enableInTreeAutoscaling: true
autoscalerOptions:
  version: v2 # it leaves alone the nodes that KubeRay did not start, which the gateways are
  idleTimeoutSeconds: 60
  # As process 1 it would ignore SIGTERM, and a dead head's pod would wait out its grace period.
  command: [bash, -c]
  args:
    - |
      trap exit TERM
      ray kuberay-autoscaler --cluster-name "$RAY_CLUSTER_NAME" --cluster-namespace "$RAY_CLUSTER_NAMESPACE" &
      wait $!
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  {{- include "elenco.container" (dict "cpu" "100m" "memory" "512Mi") | nindent 2 }}
  env:
    {{- include "elenco.nodeEnv" . | nindent 4 }}
    # It would give a slow head 40 s, and then exit. Nothing restarts it.
    - {name: RAY_NUM_REDIS_GET_RETRIES, value: "300"}
  volumeMounts: {{- include "elenco.nodeMounts" . | nindent 4 }}
headGroupSpec:
  rayStartParams:
    num-cpus: "0" # hosts go only where there are CPUs
    include-dashboard: {{ quote .Values.head.dashboard }}
    object-store-memory: "268435456"
  template:
    metadata:
      labels: {{- include "elenco.labels" (list . "head") | nindent 8 }}
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      {{- include "elenco.nodePod" (list . .Values.head) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.workers.drainSeconds 15 }}
      containers:
        - name: ray
          {{- include "elenco.rayContainer" (list . .Values.head) | nindent 10 }}
          ports:
            - {name: gcs-server, containerPort: 6379}
            - {name: dashboard, containerPort: 8265}
            - {name: metrics, containerPort: 8080}
{{- end }}

{{- define "elenco.workerGroup" -}}
groupName: workers
rayStartParams:
  num-cpus: {{ quote .Values.workers.cpu }}
  object-store-memory: "268435456"
template:
  metadata:
    labels: {{- include "elenco.labels" (list . "worker") | nindent 6 }}
  spec:
    {{- include "elenco.nodePod" (list . .Values.workers) | nindent 4 }}
    {{- include "elenco.appPod" (list . "worker") | nindent 4 }}
    terminationGracePeriodSeconds: {{ add .Values.workers.drainSeconds 15 }}
    containers:
      - name: ray
        ports:
          - {name: metrics, containerPort: 8080}
        {{- include "elenco.rayContainer" (list . .Values.workers) | nindent 8 }}
        {{- include "elenco.appEnv" . | indent 8 }}
{{- end }}

{{/* The nodes of the shards. Elenco finds them by their Ray label, which KubeRay takes from `labels`. */}}
{{- define "elenco.stateGroup" -}}
groupName: state
labels: {elenco/role: state}
rayStartParams:
  num-cpus: "0"
  object-store-memory: "134217728"
template:
  metadata:
    labels: {{- include "elenco.labels" (list . "state") | nindent 6 }}
  spec:
    {{- include "elenco.nodePod" (list . .Values.state) | nindent 4 }}
    {{- include "elenco.spread" (list . "state") | nindent 4 }}
    automountServiceAccountToken: false
    terminationGracePeriodSeconds: {{ add .Values.workers.drainSeconds 15 }}
    containers:
      - name: ray
        ports:
          - {name: metrics, containerPort: 8080}
        {{- include "elenco.rayContainer" (list . .Values.state) | nindent 8 }}
{{- end }}

{{/* From (list $ VALUES). It ends in `env`. */}}
{{- define "elenco.rayContainer" -}}
{{- $ := first . -}}
image: {{ include "elenco.rayImage" $ | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
{{ include "elenco.container" (last .) }}
volumeMounts: {{- include "elenco.nodeMounts" $ | nindent 2 }}
env:
  {{- include "elenco.nodeEnv" $ | nindent 2 }}
  # After SIGTERM, Ray marks the node as draining for this long. The head and the shards stay while workers drain.
  - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: {{ quote $.Values.workers.drainSeconds }}}
{{- end }}

{{- define "elenco.statePods" -}}
{{ divf .Values.state.shards .Values.state.cpu | ceil | int }}
{{- end }}
