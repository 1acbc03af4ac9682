# Replaces the config in deploy/userdata/kops.yaml. Its max-pods beats kops's, and follows whatever
# the instance's launch template has assigned.
apiVersion: muster.dev/v1alpha1
kind: NodeConfig
spec:
  join:
    beside: kops
  kubelet:
    maxPods: assigned
    prefixDelegation: true
