example_kernels = custom_target(input: 'kernels.cu', output: 'kernels.fatbin.h',
  depfile: 'kernels.fatbin.h.d', command: [embed, fatbin_arguments])

examples = [executable('legacy', 'legacy.c', dependencies: ferrocu_c_dep,
  override_options: ['c_std=c99'])]
# They import, so for a build without modules they are unfolded as the library is.
foreach name : ['first_steps', 'pipeline', 'partitions', 'out_of_memory', 'fault_injection',
                'tensors']
  source = builds_units ? files(name + '.cpp') : custom_target(input: name + '.cpp',
    output: name + '.unfolded.cpp', command: unfold_source)
  examples += executable(name, source, example_kernels,
    dependencies: [ferrocu_dep, sim_dep], override_options: cpp20)
endforeach

# For the examples and tests that use the runtime API.
toolkit_libs = [toolkit / 'lib64', toolkit / 'lib']
cudart_dep = cxx.find_library('cudart', dirs: toolkit_libs, required: false)
nvcc_compile = [nvcc, '-c', '@INPUT0@', '-o', '@OUTPUT@', '-MD', '-MF', '@DEPFILE@',
                '-Xcompiler=-fPIC', '-allow-unsupported-compiler', '-Wno-deprecated-gpu-targets',
                '-I' + meson.project_source_root() / 'capi/include']
nvcc_object = nvcc_compile + ['-arch=' + oldest_gpu]

# nvcc's objects are the same in every build, and some take it most of a minute. So those that add
# nothing under a sanitizer or another compiler are only in the one that `./x test` makes.
is_main_build = builds_units and get_option('b_sanitize') == 'none'

if cudart_dep.found()
  # nvcc finds the two header libraries on its default path, unless they came from the wraps.
  nvcc_includes = ['-I' + fs.parent(fs.parent(installed_headers[0].full_path())),
                   '-I' + meson.project_source_root() / 'include']
  foreach dep : [gsl_dep, expected_dep]
    folder = dep.get_variable(internal: 'headers', default_value: '')
    nvcc_includes += folder == '' ? [] : ['-isystem', fs.parent(folder)]
  endforeach
  nvcc_with_ferrocu = nvcc_object + ['-std=c++20', '-O2', '-Werror=all-warnings', nvcc_includes]
  foreach name : is_main_build ? ['with_nvcc', 'matrix_product', 'reduction'] : []
    examples += executable(name,
      custom_target(input: [name + '.cu', installed_headers], output: name + '.o',
        depfile: name + '.o.d', command: nvcc_with_ferrocu),
      link_with: shared_lib, dependencies: [cudart_dep, system_deps], link_language: 'cpp')
  endforeach
endif

subdir('heat')
