{{- $name := include "elenco.cluster" . }}
{{- $min := int .Values.workers.min }}
{{- $max := int .Values.workers.max }}
{{- $group := include "elenco.workerGroup" . | fromYaml }}
{{- $state := include "elenco.stateGroup" . | fromYaml }}
{{- $statePods := include "elenco.statePods" . | int }}
{{- /* Ray's autoscaler writes to the live groups. Repeating what it wrote keeps an upgrade from undoing it. */}}
{{- with lookup "ray.io/v1" "RayCluster" .Release.Namespace $name }}
{{- $group = first .spec.workerGroupSpecs }}
{{- $state = last .spec.workerGroupSpecs }}
{{- end }}
{{- $_ := set $group "replicas" ($group.replicas | default 0 | max $min | min $max) }}
{{- $_ := set $group "minReplicas" $min }}
{{- $_ := set $group "maxReplicas" $max }}
{{- /* With equal bounds, the autoscaler never removes a shard's pod. */}}
{{- range list "replicas" "minReplicas" "maxReplicas" }}
{{- $_ := set $state . $statePods }}
{{- end }}
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: {{ $name }}
  labels: {{- include "elenco.labels" (list . "ray") | nindent 4 }}
spec:
  {{- include "elenco.clusterOptions" . | nindent 2 }}
  workerGroupSpecs: {{- list $group $state | toYaml | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "elenco.metadata" (list . "ray") | nindent 2 }}
data:
  # Ray asks cloud metadata addresses where it is, unless its home folder has this file.
  ray_bootstrap_config.yaml: "{}"
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "elenco.metadata" (list . "worker") | nindent 2 }}
spec:
  minAvailable: {{ sub $min 1 }} # maxUnavailable needs an owner with a scale, which a RayCluster lacks
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "elenco.labels" (list . "worker") | nindent 6 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "elenco.metadata" (list . "state") | nindent 2 }}
spec:
  minAvailable: {{ sub $statePods 1 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "elenco.labels" (list . "state") | nindent 6 }}
