apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "spanlease.name" . }}
  labels:
    {{- include "spanlease.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "spanlease.selector" . | nindent 6 }}
