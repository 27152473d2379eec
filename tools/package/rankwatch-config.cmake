# rankwatch::rankwatch   the C API and the C++ headers. Link it ahead of NCCL.
# rankwatch::host_nccl   NCCL's interface on host memory, for machines with no GPU.

if(NOT TARGET rankwatch::rankwatch)
  get_filename_component(_rankwatch_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(rankwatch::rankwatch SHARED IMPORTED)
  set_target_properties(rankwatch::rankwatch PROPERTIES
    IMPORTED_LOCATION "${_rankwatch_prefix}/lib/librankwatch.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_rankwatch_prefix}/include")
  add_library(rankwatch::host_nccl SHARED IMPORTED)
  set_target_properties(rankwatch::host_nccl PROPERTIES
    IMPORTED_LOCATION "${_rankwatch_prefix}/lib/rankwatch/host/libnccl.so.2")
  unset(_rankwatch_prefix)
endif()
