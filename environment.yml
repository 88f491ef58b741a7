# Everything that builds, tests and checks hone. `make` creates it in .toolchain/env.
name: hone
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build tools
  - cxx-compiler=2.0
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - pkg-config=0.29
  - nanobind=2.12
  # Libraries
  - libtorch=2.13.0=cpu_mkl*
  - libhwy=1.4
  - yaml-cpp=0.8
  - nlohmann_json=3.12
  - simdjson=4.6
  - cli11=2.7
  - spdlog=1.17
  - fmt=12.1
  - pcre2=10.47
  - libutf8proc=2.11
  - icu=78
  - libcurl=8.23
  - openssl=3.6
  - xxhash=0.8
  - libcrc32c=1.1
  - jwt-cpp=0.7
  - libsentencepiece=0.2
  - aws-sdk-cpp=1.11
  - libarrow=25.0
  - libparquet=25.0
  - highfive=3.2
  - hdf5=1.14
  - libzip=1.12
  - expat=2.8
  - zlib=1.3
  - zstd=1.5
  - cpp-httplib=0.43
  # For ggml's quantisers. Tests also run its programs.
  - llama.cpp=9222=cpu*
  # Tests, and the oracles and peers that they compare with
  - gtest=1.17
  - gmock=1.17
  - rapidcheck=2023.4.13
  - python=3.12
  - pytest=9.1
  - pytest-xdist=3.8
  - pytorch=2.13.0=cpu_mkl*
  - transformers=5.17
  - h5py=3.16
  - pyarrow=25.0
  - jsonschema=4.26
  - pip=26
  # Programs that read what hone exports, and a real S3 server
  - ollama=0.24=cpu*
  - seaweedfs=4.18
  # Checks
  - clang-22=22.1
  - clang-format=22.1
  - clang-tools=22.1
  - ruff=0.16
  - mypy=1.20
  - types-pyyaml=6.0
  # conda-forge's build of this needs another protobuf than libtorch does.
  - pip:
      - tensorboard==2.22.0
      # The oracle for Lion and LAMB, which torch.optim lacks.
      - optax==0.2.9
      - jax==0.12.1
      # XLA's plug-in for CPUs, and PJRT's header.
      - xla-cpu-pjrt==0.0.1
      # Oracles that conda-forge lacks, or has only for CUDA or in old versions.
      - bitsandbytes==0.50.2
      - gguf==0.19.0
      - kagglehub==1.0.3
      - peft==0.22.0
      - sentencepiece==0.2.3
      - trl==1.20.0
      # The optional readers of Orbax, TFRecord and ArrayRecord.
      - array-record==0.10.0
      - google-crc32c==1.9.1
      - tensorstore==0.1.87
      # It gets the tokens of Google's federated and impersonated accounts.
      - google-auth==2.63.7
      # They write the workbooks that tests read.
      - openpyxl==3.1.5
      - xlsxwriter==3.3.7
      # It constrains what `hone serve` samples.
      - llguidance==1.9.1
      # The oracle for chrF.
      - sacrebleu==2.6.0
      # The client of `hone serve`, and the driver of the browser that opens reports.
      - openai==3.76.1
      - playwright==1.65.2
      # They run the notebooks, and take the metrics of the examples that log.
      - ipykernel==7.4.0
      - nbclient==0.11.0
      - mlflow-skinny==3.17.2
      - wandb==0.31.0
