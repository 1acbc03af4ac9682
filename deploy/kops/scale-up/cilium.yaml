# Cilium, for `kops edit cluster`. This is kops's default, and it calls no AWS API.
# docs/scale-up.md has the steps.
spec:
  networking:
    cilium:
      ipam: kubernetes
