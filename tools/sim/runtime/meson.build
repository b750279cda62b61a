runtime_name = 'libcudart.so.@0@'.format(
  cxx.get_define('CUDA_VERSION', prefix: '#include <cuda.h>', args: '-I' + toolkit / 'include').to_int() / 1000)
runtime_exports = configure_file(output: 'exports.map', capture: true,
  command: ['printf', '%s { global: cuda*; __cuda*; local: *; };', runtime_name])
runtime_sources = files('devices.cpp', 'errors.cpp', 'functions.cpp', 'handles.cpp', 'memory.cpp',
                        'properties.cpp', 'registry.cpp')
foreach kind, output : {'errors': 'errors.def', 'missing': 'missing.cpp'}
  runtime_sources += custom_target(output, output: output, capture: true,
    command: [files('generate'), kind, toolkit / 'include'])
endforeach

# The toolkit's header gives these functions other names where the default stream is the thread's.
runtime_ordered = files('ordered/copies.cpp', 'ordered/launch.cpp', 'ordered/streams.cpp')
runtime_per_thread = static_library('runtime_per_thread', runtime_ordered, cpp_args: '-DFERROCU_PER_THREAD',
  dependencies: cuda_dep, override_options: cpp20, pic: true, build_by_default: false)
