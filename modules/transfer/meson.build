module = {
  'partitions': ['copy', 'fill', 'value', 'box', 'batch', 'queued'],
  'shared': ['detail', 'endpoint', 'staging/burst'],
  'inner': ['staging/progress', 'staging/ring', 'staging/staging', 'staging/chunks',
            'staging/copy_queue', 'routes'],
  'sources': ['batch', 'batch_routes', 'box', 'box_routes', 'collisions', 'copy', 'copy_routes',
              'endpoint', 'fill', 'queued', 'settings', 'staging/chunks', 'staging/completion', 'staging/copy_queue',
              'staging/copy_queue_host', 'staging/copy_queue_stream', 'staging/dispatcher',
              'staging/pipeline', 'staging/progress', 'staging/ring', 'staging/staging'],
}
