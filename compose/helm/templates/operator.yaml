{{- if (.Values.operator).enabled }}
{{- $name := printf "%s-operator" .Release.Name }}
{{- $labels := include "lakepact.labels" (dict "root" . "part" "operator") }}
{{- $namespaces := .Values.operator.namespaces | default (list .Release.Namespace) | uniq }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) | toJson }}
{{- $clusterRole := printf "%s:%s" .Release.Namespace $name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
---
# A Role would be deleted with its namespace, before the operator had released that namespace's resources.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterRole | quote }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [lakepact.io]
    resources: [warehouses, datacontracts, signatures, subscriptions, triggers]
    verbs: [get, list, watch]
  - apiGroups: [lakepact.io]
    resources: [datacontracts, signatures, subscriptions, triggers]  # for their finalizers
    verbs: [patch]
  - apiGroups: [lakepact.io]
    resources: [warehouses/status, datacontracts/status, signatures/status, subscriptions/status, triggers/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterRole | quote }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterRole | quote }}}
subjects: {{ $subjects }}
{{- range $namespace := $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $clusterRole | quote }}
  namespace: {{ $namespace | quote }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
    {{- with $.Values.operator.secretNames }}
    resourceNames: {{ toJson . }}
    {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $clusterRole | quote }}
  namespace: {{ $namespace | quote }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $clusterRole | quote }}}
subjects: {{ $subjects }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}  # two at once could give one object to two resources
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      serviceAccountName: {{ $name }}
      containers:
        - name: operator
          image: {{ .Values.image | quote }}
          args:
            - operator
            - --name={{ .Values.operator.name | default (printf "%s.%s" .Release.Namespace .Release.Name) }}
            - --interval={{ .Values.operator.intervalSeconds }}
            - --health-host=0.0.0.0
            - --health-port=8080
            {{- range $namespaces }}
            - --namespace={{ . }}
            {{- end }}
          env:
            - {name: LAKEPACT_URL, value: {{ .Values.operator.url | default (printf "http://%s:8181" .Release.Name) | quote }}}
            - name: LAKEPACT_CREDENTIAL
              valueFrom: {secretKeyRef: {name: {{ required "operator.existingSecret is needed" .Values.operator.existingSecret | quote }}, key: LAKEPACT_CREDENTIAL}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources: {{ toJson .Values.operator.resources }}
          ports: [{name: health, containerPort: 8080}]
          startupProbe: {httpGet: {path: /health, port: health}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /health, port: health}, timeoutSeconds: 5}
{{- end }}
