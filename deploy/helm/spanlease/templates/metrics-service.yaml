# Its name resolves to every replica, since one that is not ready is the one to look at.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "spanlease.name" . }}-metrics
  labels:
    {{- include "spanlease.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "spanlease.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 7444, targetPort: metrics}
