mixed_load = static_library('mixed_load', 'mixed.cpp',
  dependencies: [ferrocu_dep, test_kernels_dep], override_options: cpp20)

# It takes minutes and a whole GPU, so it is run by hand.
executable('load', 'load.cpp', 'large.cpp', 'history.cpp', link_with: mixed_load,
  dependencies: [ferrocu_dep, sim_dep, dependency('threads')], override_options: cpp20)

suites += executable('hostile_tests', 'history_test.cpp', 'hostile_test.cpp', 'load_test.cpp',
  link_with: mixed_load, dependencies: [test_dep, test_kernels_dep], override_options: as_one)

suites += executable('heap_tests', 'heap_test.cpp', link_with: static_lib, link_args: '-Wl,--wrap=_Znwm',
  dependencies: [support_dep, internal_dep, test_kernels_dep, system_deps], override_options: cpp20)

suites += executable('sweep_tests', 'sweep/sweep.cpp', 'sweep/sweep_test.cpp',
  'sweep/contexts.cpp', 'sweep/kernels.cpp', 'sweep/memory.cpp', 'sweep/transfers.cpp', 'sweep/c_layer.cpp',
  # A sticky fault ends a row with an exception, also from inside a check.
  cpp_args: '-DDOCTEST_CONFIG_NO_TRY_CATCH_IN_ASSERTS',
  dependencies: [test_dep, authored_dep], override_options: as_one)

# What tests/misuse/run and tests/fuzz/run build.
static_library('misuse', '../misuse/cases.cpp',
  dependencies: ferrocu_dep, override_options: cpp20, build_by_default: false)

if builds_units
  fuzzing = ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all']
  # Only the parsers are compiled again. The linker then has no need of the library's own copies.
  parsers = static_library('parsers', '../../modules/support/text.cpp',
    '../../modules/device/choose.cpp', '../../modules/device/pci.cpp', '../../modules/share/ipc.cpp',
    cpp_args: fuzzing, dependencies: [internal_dep, interface_deps['ferrocu.share.pieces']],
    override_options: cpp20, build_by_default: false)
  foreach name : ['handles', 'names', 'settings', 'sizes']
    executable('fuzz_' + name, '../fuzz' / name + '.cpp', link_whole: parsers,
      cpp_args: fuzzing, link_args: fuzzing,
      dependencies: ferrocu_dep, override_options: cpp20, build_by_default: false)
  endforeach

  # These parsers are in the kernel module's inner units, of which this is the last.
  kernel_inner_dep = interface_deps['ferrocu.kernel.tokens']
  signature_parsers = ['../../modules/support/fatbin.cpp']
  foreach name : ['cubin', 'image', 'mangled', 'probe', 'ptx', 'signature', 'source', 'tokens']
    signature_parsers += '../../modules/kernel' / name + '.cpp'
  endforeach
  executable('fuzz_signatures', '../fuzz/signatures.cpp', signature_parsers,
    cpp_args: fuzzing, link_args: fuzzing, dependencies: [ferrocu_dep, kernel_inner_dep],
    override_options: cpp20, build_by_default: false)

  executable('fuzz_ptx', '../fuzz/ptx.cpp', '../../modules/support/fatbin.cpp',
    link_whole: static_library('fuzzed_ptx', ptx_sources, ptx_syntax_sources, cpp_args: fuzzing,
      override_options: as_one + ['optimization=1', 'unity_size=14'], build_by_default: false),
    cpp_args: fuzzing, link_args: fuzzing, dependencies: ferrocu_dep, override_options: cpp20,
    build_by_default: false)

  header_parsers = []
  foreach name : ['index', 'json', 'npy', 'recognise', 'safetensors', 'tensor']
    header_parsers += '../../modules/file' / name + '.cpp'
  endforeach
  executable('fuzz_headers', '../fuzz/headers.cpp', header_parsers,
    cpp_args: fuzzing, link_args: fuzzing,
    dependencies: [ferrocu_dep, json_dep, interface_deps['ferrocu.file.header']],
    override_options: cpp20, build_by_default: false)
endif
