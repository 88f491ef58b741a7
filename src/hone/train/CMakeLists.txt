find_package(Crc32c CONFIG REQUIRED)
add_subdirectory(optim)

hone_layer(train
  SOURCES checkpoint_parts.cpp checkpoint_writer.cpp compile.cpp evaluator.cpp gradients.cpp idle_keys.cpp
          inputs.cpp loop.cpp preflight.cpp progress.cpp resume.cpp run.cpp run_folder.cpp
          run_store.cpp runner.cpp session.cpp step.cpp task.cpp trainer.cpp uploader.cpp
  PUBLIC hone::generate hone::optim hone::plan
  PRIVATE Crc32c::crc32c)
target_precompile_headers(hone_train REUSE_FROM hone_ops)
add_subdirectory(callbacks)
add_subdirectory(loggers)
add_subdirectory(sparsity)
hone_embed(hone_train callbacks/python_file.py loggers/mlflow_logger.py loggers/wandb_logger.py)
