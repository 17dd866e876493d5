{{- if not .Values.store.secret }}
# For trying the chart out: one server, with no replica and no backup.
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "elenco.metadata" (list . "postgres") | nindent 2 }}
spec:
  serviceName: {{ .Release.Name }}-postgres
  selector:
    matchLabels: {{- include "elenco.labels" (list . "postgres") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "elenco.labels" (list . "postgres") | nindent 8 }}
    spec:
      {{- include "elenco.pod" (list . 999) | nindent 6 }}
      automountServiceAccountToken: false
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: postgres
          image: {{ quote .Values.store.trial.image }}
          {{- include "elenco.container" (dict "cpu" "250m" "memory" "1Gi") | nindent 10 }}
          command:
            - bash
            - -ec
            - |
              if [ ! -d /data/postgres ]; then
                rm -rf /data/new
                initdb /data/new --username=elenco --encoding=UTF8 --auth=scram-sha-256 --pwfile=<(echo "$PASSWORD")
                echo "host all elenco all scram-sha-256" >>/data/new/pg_hba.conf
                mv /data/new /data/postgres
              fi
              chmod 700 /data/postgres # mounting the volume opens it to the group
              # A shard has two connections, and in an upgrade two versions have their shards at once.
              exec postgres -D /data/postgres -h '*' -k /tmp -c max_connections={{ mul 4 .Values.state.shards | add 100 }}
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ .Release.Name }}-generated, key: postgres-password}
          ports:
            - {name: postgres, containerPort: 5432}
          readinessProbe:
            tcpSocket: {port: postgres}
            periodSeconds: 2
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.store.trial.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.store.trial.size }}}
---
apiVersion: v1
kind: Service
metadata: {{- include "elenco.metadata" (list . "postgres") | nindent 2 }}
spec:
  selector: {{- include "elenco.labels" (list . "postgres") | nindent 4 }}
  ports:
    - {name: postgres, port: 5432, targetPort: postgres}
{{- end }}
