executable('planted', 'planted.cpp', dependencies: dependency('threads'), override_options: cpp20,
  build_by_default: false)
