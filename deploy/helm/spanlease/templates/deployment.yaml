apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "spanlease.name" . }}
  labels:
    {{- include "spanlease.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  minReadySeconds: 5
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "spanlease.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "spanlease.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "spanlease.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "spanlease.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: broker
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [spanlease]
          args: [server, --config, /etc/spanlease/config/broker.toml]
          env:
            - name: SPANLEASE_LOG
              value: {{ .Values.log.level }}
            - name: SPANLEASE_LOG_FORMAT
              value: {{ .Values.log.format }}
          ports:
            - name: https
              containerPort: 7443
            - name: metrics
              containerPort: 7444
          # Nothing is answered until the database has been migrated.
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # It does not ask the database, whose outage no restart would mend.
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 2
          lifecycle:
            # The Service goes on sending connections for a moment after a pod is told to stop.
            preStop:
              exec:
                command: [sleep, "5"]
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/spanlease}
            - {name: config, mountPath: /etc/spanlease/config, readOnly: true}
            - {name: database, mountPath: /etc/spanlease/database, readOnly: true}
            - {name: secrets-key, mountPath: /etc/spanlease/secrets, readOnly: true}
            {{- if .Values.tls.selfSigned }}
            # Each replica would otherwise make a key of its own, and a client's pin would fit only one.
            - {name: tls, mountPath: /var/lib/spanlease/tls.key, subPath: tls.key, readOnly: true}
            {{- else }}
            - {name: tls, mountPath: /etc/spanlease/tls, readOnly: true}
            {{- end }}
      volumes:
        # In memory, because admin.context holds a token.
        - name: state
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: config
          configMap:
            name: {{ include "spanlease.name" . }}
        - name: database
          secret:
            secretName: {{ .Values.database.secret | quote }}
            defaultMode: 288 # 0440
        - name: secrets-key
          secret:
            secretName: {{ .Values.secretsKey.secret | quote }}
            defaultMode: 288 # 0440
        - name: tls
          secret:
            secretName: {{ .Values.tls.secret | quote }}
            defaultMode: 288 # 0440
