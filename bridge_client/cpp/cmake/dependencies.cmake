find_package(Threads REQUIRED)
# Debian 12 has no package file for protobuf, and CMake's own module misses newer ones' Abseil.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)
