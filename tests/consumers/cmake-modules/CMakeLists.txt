cmake_minimum_required(VERSION 3.28)
project(cmake_modules CXX)
set(CMAKE_CXX_STANDARD 20)

find_package(ferrocu 0.1 REQUIRED COMPONENTS modules)

add_executable(round_trip round_trip.cpp)
target_compile_definitions(round_trip PRIVATE IMPORTS)
target_link_libraries(round_trip PRIVATE ferrocu::modules)
