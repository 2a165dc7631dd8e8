# How clients, agents and controllers reach the Service, such as https://broker.example:7443. Required.
url: ""

image:
  # Where you have pushed the image of deploy/Dockerfile. Required.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# All serve requests, and one plans.
replicas: 3

database:
  # A Secret with the database's URL under the key `url`. Required.
  # All its keys are files in /etc/spanlease/database, so the URL can name one as its sslrootcert.
  secret: ""

secretsKey:
  # A Secret with the key `secrets.key`, from `openssl rand -hex 32`, which seals the secrets in the database. Required.
  # The chart does not make it, so that removing the release cannot take it along. Back it up.
  secret: ""

tls:
  # A Secret with the key `tls.key`, which all replicas share. Required.
  secret: ""
  # true: the broker makes a self-signed certificate for that key, and clients pin it.
  # false: the Secret also has `tls.crt`, from an authority that clients trust.
  selfSigned: true

service:
  # The broker ends TLS itself, so whatever stands in front must pass TCP through.
  type: ClusterIP
  port: 7443
  annotations: {}

networkPolicy:
  enabled: true
  # Who may read the metrics, which need no token: by default, the pods of this namespace.
  metricsFrom:
    - podSelector: {}

log:
  level: info
  format: json

# Private addresses that tenants' webhooks may call.
webhookAllowNets: []

resources:
  requests:
    cpu: 500m
    memory: 256Mi
  limits:
    memory: 2Gi

podAnnotations: {}
nodeSelector: {}
tolerations: []
