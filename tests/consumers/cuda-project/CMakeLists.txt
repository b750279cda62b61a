cmake_minimum_required(VERSION 3.25)
project(cuda_project CUDA)

add_executable(program main.cu runtime.cu)

enable_testing()
add_test(NAME runtime COMMAND program runtime)
