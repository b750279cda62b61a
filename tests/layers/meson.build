imports = custom_target('imports', output: 'imports.txt', capture: true, build_always_stale: true,
  build_by_default: true,
  command: ['sh', '-c', 'cd "$0" && grep -rE "^(export )?import ferrocu" . | sort',
            meson.project_source_root() / 'modules'])
fs = import('fs')
fs.copyfile('../../capi/include/ferrocu.h', 'header.txt')
fs.copyfile('../../docs/reference/c.md', 'manual.txt')
suites += executable('layers_tests', 'layers_test.cpp', dependencies: support_dep,
  override_options: cpp20)
