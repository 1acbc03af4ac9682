# Calico, for `kops edit cluster`. A running cluster must change its IPPool first: docs/scale-up.md.
spec:
  networking:
    calico:
      # With the source check left on, EC2 drops any pod's packet that is not encapsulated.
      ipipMode: Always
      awsSrcDstCheck: DoNothing
