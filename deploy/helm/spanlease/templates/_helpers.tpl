{{- /* It leaves room for a suffix within a name's 63 characters. */}}
{{- define "spanlease.name" -}}
{{- ternary .Release.Name (printf "%s-spanlease" .Release.Name) (contains "spanlease" .Release.Name) | trunc 55 | trimSuffix "-" }}
{{- end }}

{{- define "spanlease.selector" -}}
app.kubernetes.io/name: spanlease
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "spanlease.labels" -}}
{{ include "spanlease.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "spanlease.config" -}}
version = 1
dir = "/var/lib/spanlease"
listen = "0.0.0.0:7443"
metrics-listen = "0.0.0.0:7444"
url = {{ .Values.url | quote }}
database-url-file = "/etc/spanlease/database/url"
secrets-key-file = "/etc/spanlease/secrets/secrets.key"
webhook-allow-net = {{ toJson .Values.webhookAllowNets }}
{{- if not .Values.tls.selfSigned }}
tls-cert = "/etc/spanlease/tls/tls.crt"
tls-key = "/etc/spanlease/tls/tls.key"
{{- end }}
{{- end }}
