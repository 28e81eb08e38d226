{{- if and (.Values.operator).enabled (.Values.operator).crds }}
{{- range $kind := list "Warehouse" "DataContract" "Signature" "Subscription" "Trigger" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ lower $kind }}s.lakepact.io
  labels: {{- include "lakepact.labels" (dict "root" $ "part" "operator") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep  # deleting a definition deletes all of its resources
spec:
  group: lakepact.io
  scope: Namespaced
  names: {kind: {{ $kind }}, singular: {{ lower $kind }}, plural: {{ lower $kind }}s, categories: [lakepact]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[0].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[0].reason'}
        {{- if eq $kind "Warehouse" }}
        - {name: Location, type: string, jsonPath: .status.state.location}
        {{- else if eq $kind "DataContract" }}
        - {name: Version, type: string, jsonPath: .status.state.version}
        - {name: Stage, type: string, jsonPath: .status.state.stage}
        {{- else if eq $kind "Signature" }}
        - {name: Contract, type: string, jsonPath: .spec.contract}
        - {name: Deadline, type: string, jsonPath: .status.state.notice.deadline}
        {{- else }}
        - {name: Delivery, type: string, jsonPath: .status.state.delivery}
        {{- end }}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true  # Lakepact judges the other keys, and drops none in silence
              {{- if eq $kind "Warehouse" }}
              required: [location]
              {{- else if eq $kind "DataContract" }}
              required: [warehouse, source]
              {{- else }}
              required: [warehouse]
              {{- end }}
              properties:
                {{- if eq $kind "Warehouse" }}
                name: {type: string, minLength: 1, description: "The warehouse's name. By default, it is the resource's."}
                location: {type: string, description: Where its tables are stored.}
                project: {type: string, description: The project that it is in.}
                options: {type: object, additionalProperties: {type: string}, description: Its storage options.}
                {{- else }}
                warehouse: {type: string, minLength: 1, description: The name of a warehouse in Lakepact.}
                {{- end }}
                {{- if eq $kind "DataContract" }}
                source: {type: string, description: "The text of the contract's file."}
                namespace: {type: string, description: The Iceberg namespace of the tables whose names have none.}
                {{- else }}
                variables:
                  type: object
                  description: The Secret and the key that give each ${NAME} its value.
                  maxProperties: 50
                  additionalProperties:
                    type: object
                    required: [secretKeyRef]
                    properties:
                      secretKeyRef:
                        type: object
                        required: [name, key]
                        properties:
                          name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$'}
                          key: {type: string, minLength: 1}
                {{- end }}
{{- end }}
{{- end }}
