cmake_minimum_required(VERSION 3.21)
project(bridge_client VERSION 0.1.0 LANGUAGES C CXX)  # gRPC's package looks for C libraries.

option(BRIDGE_CLIENT_ONNX "Build local inference, with onnxruntime" OFF)
option(BRIDGE_CLIENT_PROGRAMS "Build the examples, tools and tests" OFF)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_package(Threads REQUIRED)
# Debian 12 has no package file for protobuf, and CMake's own module misses newer ones' Abseil.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Lite messages stay out of protobuf's global registry, where a second copy of the library in
# another plugin of the same simulator would abort the process.
cmake_path(SET proto_root NORMALIZE "${PROJECT_SOURCE_DIR}/../../proto")
set(proto "${proto_root}/rllib_bridge/v1/bridge.proto")
set(generated "${PROJECT_BINARY_DIR}/generated")
set(messages "${generated}/rllib_bridge/v1/bridge.pb.cc" "${generated}/rllib_bridge/v1/bridge.pb.h")
file(MAKE_DIRECTORY "${generated}")
add_custom_command(
  OUTPUT ${messages}
  COMMAND protobuf::protoc "--cpp_out=lite:${generated}" "-I${proto_root}" "${proto}"
  DEPENDS "${proto}"
  VERBATIM)

# These need only the standard library, whose headers are most of their compile time.
set(plain_sources
    client episode space text value inference/local_policy sessions/exchange sessions/session
    steps/packer steps/play_counts transport/connection transport/endpoint
    wire/layout wire/leaf wire/numbers wire/observed_mask)
list(TRANSFORM plain_sources REPLACE ".+" "src/\\0.cpp")
set_source_files_properties(${plain_sources} PROPERTIES UNITY_GROUP plain)

# Shared, so that its users need not find gRPC.
add_library(bridge_client SHARED ${plain_sources} src/transport/stream.cpp src/wire/json.cpp
                                 src/wire/messages.cpp ${messages})
add_library(bridge_client::bridge_client ALIAS bridge_client)
target_compile_features(bridge_client PUBLIC cxx_std_17)
target_include_directories(bridge_client PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
                                                "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_include_directories(bridge_client PRIVATE src)
target_include_directories(bridge_client SYSTEM PRIVATE "${generated}")
target_link_libraries(bridge_client PRIVATE gRPC::grpc++ protobuf::libprotobuf Threads::Threads)
# Abseil's headers must be read as its library was built, or a debug build does not link.
target_compile_definitions(bridge_client PRIVATE NDEBUG)
set_target_properties(bridge_client PROPERTIES
  INSTALL_RPATH_USE_LINK_PATH ON
  UNITY_BUILD_MODE GROUP
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # gRPC's threads outlive a plugin that its simulator unloads.
  target_link_options(bridge_client PRIVATE LINKER:-z,nodelete)
endif()

if(BRIDGE_CLIENT_ONNX)
  find_package(onnxruntime CONFIG REQUIRED)
  get_target_property(onnx_includes onnxruntime::onnxruntime INTERFACE_INCLUDE_DIRECTORIES)
  # conda-forge keeps the headers further down than the package says.
  find_path(onnx_headers onnxruntime_cxx_api.h HINTS ${onnx_includes} PATH_SUFFIXES core/session
            REQUIRED)
  target_sources(bridge_client PRIVATE src/inference/graph_onnx.cpp)
  target_include_directories(bridge_client SYSTEM PRIVATE "${onnx_headers}")
  target_link_libraries(bridge_client PRIVATE onnxruntime::onnxruntime)
else()
  target_sources(bridge_client PRIVATE src/inference/graph_absent.cpp)
endif()

# conda-forge's libraries need the libstdc++ that lies beside them, which may be newer than the
# compiler's. A process loads only one, so programs must ask for that one too.
foreach(dependency IN ITEMS gRPC::grpc++ onnxruntime::onnxruntime)
  if(TARGET ${dependency})
    get_target_property(library ${dependency} LOCATION)
    cmake_path(REPLACE_FILENAME library libstdc++.so)
    if(EXISTS "${library}")
      target_link_libraries(bridge_client PUBLIC "${library}")
      break()
    endif()
  endif()
endforeach()

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/bridge_client")
write_basic_package_version_file(bridge_clientConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS bridge_client EXPORT bridge_client)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT bridge_client NAMESPACE bridge_client:: FILE bridge_clientConfig.cmake
        DESTINATION "${package_dir}")
install(FILES "${PROJECT_BINARY_DIR}/bridge_clientConfigVersion.cmake"
        DESTINATION "${package_dir}")

if(BRIDGE_CLIENT_PROGRAMS)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  link_libraries(bridge_client Threads::Threads)
  add_executable(conformance-player tools/conformance_player.cpp)
  add_executable(echo-load tools/echo_load.cpp)
  target_include_directories(echo-load PRIVATE src)
  add_executable(client-tests tests/main.cpp tests/alone.cpp tests/with_server.cpp
                              tests/with_policy.cpp)
  foreach(test IN ITEMS client-tests conformance-player)
    target_compile_options(${test} PRIVATE -O0)  # They compile for longer than they run.
  endforeach()
  add_subdirectory(../../sims/cpp sims)
endif()
