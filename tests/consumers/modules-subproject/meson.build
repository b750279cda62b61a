project('modules-parent', 'cpp', default_options: ['cpp_std=c++23', 'warning_level=3', 'werror=true'])

# Naming the subproject first keeps an installed copy from answering to `ferrocu`.
simulator = subproject('ferrocu').get_variable('simulator')
program = executable('round_trip', 'round_trip.cpp', cpp_args: '-DIMPORTS',
  dependencies: dependency('ferrocu'))

test('round trip', program, depends: simulator, env: {'FERROCU_DRIVER': simulator.full_path()})
