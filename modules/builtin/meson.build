module = {
  'internal': true,
  'before': ['number'],
  'sources': ['copies', 'generate', 'index_failures', 'launcher'],
  'dependencies': declare_dependency(sources: fatbin.process('gpu/generators.cu', 'gpu/shapes.cu'),
    compile_args: '-DFERROCU_OLDEST_GPU=' + architectures[0]),
}
