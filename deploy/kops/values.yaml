# The chart's values for a kops cluster.

# kops writes this file on each control-plane node.
cloudConfigPath: /etc/kubernetes/cloud.config
concurrentNodeSyncs: 100
# The tags from which kops-controller takes role and instance-group labels.
nodeLabelTagPrefix: k8s.io/cluster-autoscaler/node-template/label/
# The node's own API server, whose certificate covers this address.
apiServer:
  host: 127.0.0.1
  port: 443
gateway:
  enabled: true
# The audience of the identity provider that kops creates.
webIdentity:
  audience: amazonaws.com
