module = {
  'partitions': ['event', 'queue', 'timer'],
  'shared': ['detail'],
  'sources': ['event', 'queue', 'time_limit', 'timer'],
}
