# Builds Tessera without root, with compilers and libraries from conda-forge:
#
#   micromamba create -f environment.yml && micromamba activate tessera      # or conda env create, or mamba
#   cmake -B build -G Ninja -DCMAKE_INSTALL_PREFIX="$CONDA_PREFIX" && cmake --build build --target install
name: tessera
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc_linux-64=13
  - gxx_linux-64=13
  - cmake>=3.25
  - ninja
  - cli11
  - fmt
  - libjpeg-turbo
  - libpng
  - nlohmann_json
  - openblas
  - spdlog>=1.12 # earlier builds carry their own fmt
  - yaml-cpp
  - zlib
  # Optional: WebP, GIF, TIFF and AVIF images, accents in file names, DLPack, and the tests.
  - libwebp-base
  - giflib
  - libtiff>=4.5
  - libavif
  - libutf8proc
  - dlpack
  - gtest
  # For several ranks. Leave it out to use the cluster's own MPI.
  - openmpi
  # For GPUs. For the CPU only, leave them out and give CMake -DTESSERA_CUDA=OFF.
  - cuda-version=13.0 # needs a driver of 580 or later; for an older one write 12.8
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-nvtx-dev
  - libcublas-dev
  - libcudnn-dev=9
  - libnvjpeg-dev
  - nccl
