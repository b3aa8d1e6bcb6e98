cmake_minimum_required(VERSION 3.21)
project(cartpole_system LANGUAGES C CXX)

# The client must be built on the same protobuf as Gazebo, since they share a process.
find_package(bridge_client 0.1 REQUIRED)
find_package(gz-sim 10 REQUIRED)
find_package(gz-plugin REQUIRED COMPONENTS register)

add_library(cartpole_system MODULE cartpole_system.cpp)
target_link_libraries(cartpole_system PRIVATE bridge_client::bridge_client gz-sim::core
                                              gz-plugin::register)
# Otherwise Gazebo may report "No plugins detected in library".
target_link_options(cartpole_system PRIVATE LINKER:--as-needed)
