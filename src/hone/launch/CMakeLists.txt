hone_layer(launch
  SOURCES accelerators.cpp launcher.cpp local.cpp log_files.cpp machines.cpp process.cpp quantities.cpp records.cpp
          request.cpp secrets.cpp shell.cpp shipping.cpp spec.cpp status.cpp supervisor.cpp
          sweep.cpp targets.cpp
          kubernetes/diagnosis.cpp kubernetes/jobset.cpp kubernetes/kubectl.cpp
          kubernetes/kubernetes.cpp kubernetes/kustomize.cpp kubernetes/manifest_text.cpp
          kubernetes/pathways.cpp kubernetes/pod.cpp kubernetes/pod_logs.cpp kubernetes/queues.cpp kubernetes/volumes.cpp
          slurm/script.cpp slurm/slurm.cpp
          tpu_vm/node.cpp tpu_vm/scripts.cpp tpu_vm/tpu_vm.cpp
  PUBLIC hone::config
  PRIVATE hone::dialects)
target_compile_options(hone_launch PRIVATE -O0)  # It mostly waits for other programs.
