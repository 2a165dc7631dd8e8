apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "spanlease.name" . }}
  labels:
    {{- include "spanlease.labels" . | nindent 4 }}
data:
  broker.toml: |
    {{- include "spanlease.config" . | nindent 4 }}
