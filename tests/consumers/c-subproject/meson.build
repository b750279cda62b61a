project('c-parent', 'c', default_options: ['c_std=c99', 'warning_level=3', 'werror=true'])

program = executable('round_trip', 'round_trip.c', dependencies: dependency('ferrocu-c'))

simulator = subproject('ferrocu').get_variable('simulator')
test('round trip', program, depends: simulator, env: {'FERROCU_DRIVER': simulator.full_path()})
