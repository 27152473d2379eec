# cmake -S examples/c -B build-c -DCMAKE_PREFIX_PATH="$(rankwatch --prefix)" && cmake --build build-c
# The compiler must find nccl.h and CUDA's headers, which it includes. No GPU is needed.
cmake_minimum_required(VERSION 3.16)
project(missing_key C)

find_package(rankwatch 0.1 REQUIRED)
add_executable(missing_key missing_key.c)
target_link_libraries(missing_key PRIVATE rankwatch::rankwatch rankwatch::host_nccl)
