channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - gxx=16.2.0
  - sysroot_linux-64=2.28 # the oldest glibc that the packages run on
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  # Libraries
  - onnxruntime-cpp=1.24.2=*cpu # later ones are built only with CUDA
  - libonnx=1.22.0
  - libprotobuf=7.35.1
  - libopencv=5.0.0
  - libhwy=1.4.0
  - openblas=0.3.34
  - libzip=1.12.1
  - libdeflate=1.25 # the last that OpenCV allows
  - cli11=2.7.2
  - nlohmann_json=3.12.0
  - flatbuffers=25.12.19
  - fmt=12.2.0
  - xxhash=0.8.3
  # Packages
  - nanobind=2.12.0
  - scikit-build-core=1.1.1
  - wheel=0.48.0
  - patchelf=0.19.2
  # Tests and linters
  - gtest=1.18.0
  - python=3.11 # the one that `make wheel` builds for
  - pip=26.2.1
  - numpy=2.4.6 # the last for that Python
  - onnx=1.22.0
  - onnxruntime=1.26.0=*cpu
  - pillow=12.3.0
  - sympy=1.14.0
  - pytest=9.1.1
  - clang-tools=22.1.0
  - clang-22=22.1.0 # holds the built-in headers that clang-tidy needs
  - ruff=0.16.9
  - mypy=2.3.0
