apiVersion: v1
kind: Service
metadata:
  name: {{ include "spanlease.name" . }}
  labels:
    {{- include "spanlease.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  # Keeps the clients' addresses, by which failed sign-ins are limited.
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "spanlease.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.service.port }}, targetPort: https}
