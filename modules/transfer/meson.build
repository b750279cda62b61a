module = {
  'partitions': ['stores', 'settings', 'copy', 'fill', 'box', 'batch'],
  'inner': ['crew', 'progress', 'ring', 'cargo', 'conveyor', 'staging', 'movers'],
  'sources': ['batch', 'batch_routes', 'box', 'box_routes', 'conveyor', 'copy', 'crew', 'fill',
              'movers', 'progress', 'ring', 'settings', 'staging', 'stores'],
  'dependencies': declare_dependency(sources: fatbin.process('shapes.cu')),
}
