cmake_minimum_required(VERSION 3.21)
project(cartpole LANGUAGES CXX)

if(NOT TARGET bridge_client::bridge_client)
  find_package(bridge_client 0.1 REQUIRED)
endif()
find_package(Threads REQUIRED)

add_executable(cartpole cartpole.cpp)
target_link_libraries(cartpole PRIVATE bridge_client::bridge_client Threads::Threads)
