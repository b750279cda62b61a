project('microsoft-gsl', version: '4.2.2')

meson.override_dependency('Microsoft.GSL',
  declare_dependency(include_directories: include_directories('include', is_system: true),
    # ferrocu installs them beside the interfaces that include them.
    variables: {'headers': meson.current_source_dir() / 'include/gsl'}))
