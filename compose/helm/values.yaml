image: lakepact:0.1.0  # built from compose/Dockerfile
imagePullSecrets: []

# A Secret of yours, whose keys become the environment. It must hold LAKEPACT_DATABASE_URL and LAKEPACT_SECRET_KEY.
# Put LAKEPACT_ISSUERS in it, or LAKEPACT_BOOTSTRAP_SECRET with `bootstrap: true`.
existingSecret: lakepact
bootstrap: false

# Settings that are not secret, such as LAKEPACT_PUBLIC_URL and LAKEPACT_ADMINS.
env: {}
volumes: []
volumeMounts: []
serviceAccountName: ""

server:
  replicas: 2
  resources: {requests: {cpu: "1", memory: 512Mi}, limits: {memory: 2Gi}}
worker:
  replicas: 2
  resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 2Gi}}

ingress:
  host: ""  # no Ingress is created without a host
  className: ""
  tlsSecret: ""

# The operator applies Warehouse, DataContract, Signature, Subscription and Trigger resources.
operator:
  enabled: false
  existingSecret: lakepact-operator  # its key LAKEPACT_CREDENTIAL holds the ID:SECRET of a Lakepact client
  namespaces: []  # those that it serves; by default, the release's own
  secretNames: []  # if set, the only Secrets that it may read there
  intervalSeconds: 60
  crds: true  # false if another release has installed the definitions
  name: ""  # by default NAMESPACE.RELEASE; each operator of one server needs its own
  url: ""  # by default, this release's Service
  resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 1Gi}}
