# keel for CPUs, as a conda package. docs/guides/installing.md says how to build it.
context:
  git_url: ${{ env.get("KEEL_GIT_URL", default="") }}
  git_rev: ${{ env.get("KEEL_GIT_REV", default="HEAD") }}

package:
  name: keel
  version: 0.1.0

source:
  - if: git_url == ""
    then:
      path: ../..
    else:
      git: ${{ git_url }}
      rev: ${{ git_rev }}

build:
  number: 0
  script:
    # With conda's own CMAKE_ARGS, which CMake needs to find the tools and the sysroot.
    - cmake -S . -B build -G Ninja $CMAKE_ARGS
      -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX" -DMPIEXEC_EXECUTABLE="$PREFIX/bin/mpirun"
      -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DKEEL_BUILD_TESTS=OFF
    - cmake --build build --parallel "$CPU_COUNT"
    - cmake --install build --strip

requirements:
  build:
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake >=3.25
    - ninja
    - pkg-config
  # The libraries of environment.yml. Each adds itself to the requirements at run time.
  host:
    - libtorch 2.13.* cpu*
    - openmpi 5.*
    - libhwy 1.*
    - yaml-cpp 0.8.*
    - simdjson 4.*
    - nlohmann_json 3.*
    - cli11 2.*
    - fmt 12.*
    - pcre2 10.*
    - libutf8proc 2.*
    - libsentencepiece 0.2.*
    - libcurl 8.*
    - openssl 3.*
    - xxhash 0.8.*
    - libcrc32c 1.*
    - zlib 1.*
    - zstd 1.*
    - libarrow 25.*
    - libparquet 25.*
    - ffmpeg 9.* lgpl*
    - cairo 1.*
  run:
    - libtorch * cpu*

tests:
  - package_contents:
      bin: [keel]
      files:
        - lib/keel/libkeel_arrow.so
        - lib/keel/libkeel_cairo.so
        - share/bash-completion/completions/keel
        - share/zsh/site-functions/_keel
        - share/fish/vendor_completions.d/keel.fish
  - script:
      - cp -r "$PREFIX/share/keel/examples" .
      - keel train examples/quickstart/run.yaml train.steps=30 data.cache_dir=cache output.plot=true
      - test -s runs/quickstart/training_loss.png
      - keel generate runs/quickstart/model --prompt "The keel" --max-tokens 8

about:
  summary: Pre-trains and fine-tunes language models on one device or many
