# rattler-build build --recipe conda/recipe.yaml --channel conda-forge --output-dir FOLDER
# The versions are those of environment.yml; a test compares the two.
package:
  name: hone-llm
  version: 0.1.0

source:
  path: ..

build:
  number: 0
  script:
    - >-
      cmake -S . -B build -G Ninja $CMAKE_ARGS -DHONE_TESTS=OFF -DCMAKE_INSTALL_PREFIX="$PREFIX"
      -DPython_EXECUTABLE="$PYTHON"
    - cmake --build build --target program -j "$CPU_COUNT"
    - cmake --install build

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake 4.4.*
    - ninja 1.13.*
    - ccache 4.14.*
    - pkg-config 0.29.*
  host:
    - python
    - nanobind 2.12.*
    - libgomp
    - libtorch 2.13.0.* cpu_mkl*
    - libhwy 1.4.*
    - yaml-cpp 0.8.*
    - nlohmann_json 3.12.*
    - simdjson 4.6.*
    - cli11 2.7.*
    - spdlog 1.17.*
    - fmt 12.1.*
    - pcre2 10.47.*
    - libutf8proc 2.11.*
    - icu 78.*
    - libcurl 8.23.*
    - openssl 3.6.*
    - xxhash 0.8.*
    - libarrow 25.0.*
    - libparquet 25.0.*
    - highfive 3.2.*
    - hdf5 1.14.*
    - libzip 1.12.*
    - libcrc32c 1.1.*
    - jwt-cpp 0.7.*
    - libsentencepiece 0.2.*
    - aws-sdk-cpp 1.11.*
    - expat 2.8.*
    - zlib 1.3.*
    - zstd 1.5.*
    - cpp-httplib 0.43.*
    - llama.cpp 9222.* cpu*
  run:
    - python
    # hone's headers include it.
    - nlohmann_json 3.12.*
    # For ggml's quantisers.
    - llama.cpp 9222.* cpu*

tests:
  - python:
      imports: [hone]
      pip_check: false
  - script:
      - hone train examples/callback/train.yaml callbacks=[] train.steps=3
      - python -c "import hone; print(repr(hone.load('runs/callback').generate('Arr', max_tokens=8)))"
      - test -f "$PREFIX/lib/cmake/hone/hone-config.cmake"
    files:
      source: [examples/callback/train.yaml, examples/quickstart/train.jsonl]

about:
  summary: Trains language models and launches the jobs that do it
  license: MIT
  license_file: LICENSE
