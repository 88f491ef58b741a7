# The real systems that `hone job` is tested against. The tests create it in .toolchain/clusters.
name: hone-clusters
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-server=1.34
  - kubernetes-client=1.34
  - etcd=3.4
  - bubblewrap=0.11
