cmake_minimum_required(VERSION 3.25)
set(CMAKE_CUDA_ARCHITECTURES 80)
project(cmake_header CXX CUDA)

find_package(ferrocu 0.1 REQUIRED)

add_executable(round_trip round_trip.cpp)
target_link_libraries(round_trip PRIVATE ferrocu::cpp)

add_executable(round_trip_cuda round_trip.cu)
target_link_libraries(round_trip_cuda PRIVATE ferrocu::cpp)
