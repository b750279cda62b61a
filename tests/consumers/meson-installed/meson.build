project('installed-modules', 'cpp', default_options: ['cpp_std=c++20', 'warning_level=3', 'werror=true'])

executable('round_trip', 'round_trip.cpp', dependencies: dependency('ferrocu-modules'))
