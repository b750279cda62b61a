project('header-parent', 'cpp', 'cuda', default_options: ['cpp_std=c++20', 'cuda_std=c++20'])

simulator = subproject('ferrocu').get_variable('simulator')
programs = [
  executable('round_trip', 'round_trip.cpp', dependencies: dependency('ferrocu')),
  executable('round_trip_static', 'round_trip.cpp', dependencies: dependency('ferrocu', static: true)),
  executable('round_trip_cuda', 'round_trip.cu', dependencies: dependency('ferrocu-cpp')),
]
foreach program : programs
  test(program.name(), program, depends: simulator, env: {'FERROCU_DRIVER': simulator.full_path()})
endforeach
