# Lines to merge into a kops cluster with `kops edit cluster`, so that Kubernetes 1.34 or 1.35 serves
# MutatingAdmissionPolicy. From 1.36 it needs none. docs/admission-policy.md gives the steps.
spec:
  kubeAPIServer:
    featureGates:
      MutatingAdmissionPolicy: "true"
    runtimeConfig:
      admissionregistration.k8s.io/v1beta1: "true"
