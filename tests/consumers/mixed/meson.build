project('mixed', 'cpp', default_options: ['cpp_std=c++20', 'warning_level=3', 'werror=true'])

executable('mixed', 'importer.cpp', dependencies: dependency('ferrocu-modules'),
  objects: ['in_c.o', 'with_header.o', 'with_nvcc.o'], link_args: '-lcudart_static')
