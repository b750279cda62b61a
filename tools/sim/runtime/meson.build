generated = []
foreach kind, output : {'errors': 'errors.def', 'missing': 'missing.cpp'}
  generated += custom_target(output, output: output, capture: true,
    command: [files('generate'), kind, toolkit / 'include'])
endforeach

# The toolkit's header gives these functions other names where the default stream is the thread's.
ordered = files('ordered/copies.cpp', 'ordered/launch.cpp', 'ordered/streams.cpp')
runtime_parts = [
  static_library('runtime', 'devices.cpp', 'errors.cpp', 'functions.cpp', 'handles.cpp', 'memory.cpp',
    'peers.cpp', 'properties.cpp', 'registry.cpp', ordered, generated[0],
    dependencies: cuda_dep, override_options: as_one, pic: true, build_by_default: false),
  static_library('runtime_per_thread', ordered, cpp_args: '-DFERROCU_PER_THREAD',
    dependencies: cuda_dep, override_options: as_one, pic: true, build_by_default: false),
  static_library('runtime_missing', generated[1], override_options: cpp20, pic: true,
    build_by_default: false),
]

runtime_exports = {}
foreach version : ['12', '13']
  runtime_exports += {version: configure_file(output: 'exports-@0@.map'.format(version), capture: true,
    command: ['printf', 'libcudart.so.%s { global: cuda*; __cuda*; local: *; };', version])}
endforeach
