suites += executable('examples_tests', 'examples_test.cpp',
  dependencies: support_dep, link_depends: examples, override_options: cpp20)
