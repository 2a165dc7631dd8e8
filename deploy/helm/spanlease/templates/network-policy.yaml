{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "spanlease.name" . }}
  labels:
    {{- include "spanlease.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "spanlease.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: https
    {{- /* A rule with an empty list would admit everybody. */}}
    {{- with .Values.networkPolicy.metricsFrom }}
    - from: {{ toJson . }}
      ports:
        - port: metrics
    {{- end }}
{{- end }}
