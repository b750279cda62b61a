imports = custom_target('imports', output: 'imports.txt', capture: true, build_always_stale: true,
  build_by_default: true,
  command: ['sh', '-c', 'cd "$0" && grep -rE "^(export )?import ferrocu" . | sort',
            meson.project_source_root() / 'modules'])
# The reports are judged by the test, so a finding does not stop the build.
foreach name, paths : {'try_source': 'README.md capi docs examples include modules tests tools',
                       'try_sample': 'tests/layers/try_sample.txt'}
  custom_target(name, output: name + '.txt', capture: true, build_always_stale: true,
    build_by_default: true,
    command: ['sh', '-c', 'cd "$0" && python3 tools/dev/check_try.py $1 2>&1; echo "status $?"',
              meson.project_source_root(), paths])
endforeach
fs = import('fs')
fs.copyfile('try_sample.txt', 'sample.txt')
fs.copyfile('../../capi/include/ferrocu.h', 'header.txt')
fs.copyfile('../../docs/reference/c.md', 'manual.txt')
suites += executable('layers_tests', 'layers_test.cpp', dependencies: support_dep,
  override_options: cpp20)
