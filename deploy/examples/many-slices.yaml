# The same on four spot slices. A pre-emption uses up no restart.
extends: one-slice.yaml
job:
  slices: 4
  spot: true
  restarts: 3
  grace: 15s  # All that GKE gives a pod on a spot node.
