{{- if eq .Values.mode "dry-run" }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "muster.jobName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "muster.labels" . | nindent 4 }}
  annotations:
    checksum/pod: {{ include "muster.podChecksum" . | quote }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 900
{{- else }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "muster.metadata" (list . .Release.Namespace) }}
spec:
  selector:
    matchLabels:
      {{- include "muster.labels" . | nindent 6 }}
  # A version that cannot stay ready stops the rollout at its first pod.
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A second pod on a node could not have the host's ports.
      maxSurge: 0
      maxUnavailable: 1
{{- end }}
  template:
    {{- include "muster.pod" . | nindent 4 }}
