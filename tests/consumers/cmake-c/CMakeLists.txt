cmake_minimum_required(VERSION 3.16)
project(cmake_c C)

find_package(ferrocu 0.1 REQUIRED)

add_executable(round_trip round_trip.c)
target_link_libraries(round_trip PRIVATE ferrocu::c)

add_executable(round_trip_static round_trip.c)
target_link_libraries(round_trip_static PRIVATE ferrocu::c_static)
