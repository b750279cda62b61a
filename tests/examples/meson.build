# Stale code in these pages fails the build.
awk = find_program('awk')
foreach name, page : {'readme': '../../README.md', 'guide': '../../docs/guide.md'}
  foreach language, library : fs.is_file(page) ? {'c': ferrocu_c_dep, 'cpp': ferrocu_dep} : {}
    code = custom_target(input: ['blocks.awk', page], output: name + '.' + language, capture: true,
      command: [awk, '-v', 'language=' + language, '-f', '@INPUT0@', '@INPUT1@'])
    if language == 'cpp' and not builds_units
      code = custom_target(input: code, output: name + '.unfolded.cpp', command: unfold_source)
    endif
    static_library(name + '_' + language, code, dependencies: library,
      override_options: cpp20 + ['c_std=c99'])
  endforeach
endforeach

link_report = custom_target(output: 'links.txt', depfile: 'links.txt.d',
  command: [find_program('links'), meson.project_source_root(), '@OUTPUT@', '@DEPFILE@'])

suites += executable('examples_tests', 'examples_test.cpp', 'links_test.cpp',
  cpp_args: '-DHAS_NVCC_EXAMPLES=' + (is_main_build and cudart_dep.found()).to_string(),
  dependencies: support_dep, link_depends: [examples, link_report], override_options: cpp20)
