{{- $writes := ne .Values.mode "dry-run" -}}
apiVersion: v1
kind: ServiceAccount
{{ include "muster.metadata" (list . .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "muster.metadata" (list . "") }}
rules:
{{- /* initialize-only has the rights of full: pods of both modes run during a rollout. */}}
{{- if $writes }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, get, patch, delete]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [muster.dev]
    resources: [nodegroups]
    verbs: [list, watch, create, delete]
  - apiGroups: [muster.dev]
    resources: [nodegroups/status]
    verbs: [patch]
{{- else }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
{{- end }}
---
{{ include "muster.binding" (list . "ClusterRole" "") }}
{{- if $writes }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "muster.metadata" (list . "kube-system") }}
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [muster-operator]
    verbs: [get, update]
---
{{ include "muster.binding" (list . "Role" "kube-system") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "muster.metadata" (list . "default") }}
rules:
  # Events about Nodes live in this namespace.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
{{ include "muster.binding" (list . "Role" "default") }}
{{- end }}
