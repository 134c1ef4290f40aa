# What `make cuda` builds with: environment.yml's libraries, around the CUDA build of LibTorch.
name: keel-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Tool chain
  - cxx-compiler=2
  - gxx=15
  - cmake>=3.25
  - ninja
  - ccache
  - pkg-config
  - cuda-version=13.0
  - cuda-nvcc-impl
  # Libraries
  - libtorch=2.10.*=cuda130*
  - cuda-cudart-dev
  - cuda-crt-dev_linux-64
  - libcublas-dev
  - libcusparse-dev
  - libcusolver-dev
  - nccl
  - openmpi=5
  - libhwy=1
  - yaml-cpp=0.8
  - simdjson=4
  - nlohmann_json=3
  - cli11=2
  - fmt=12
  - pcre2=10
  - libutf8proc=2
  - libsentencepiece=0.2
  - libcurl=8
  - openssl=3
  - xxhash=0.8
  - zlib=1
  - zstd=1
  - libparquet
  - ffmpeg=*=lgpl*
