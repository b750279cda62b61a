module = {
  'partitions': ['event', 'queue', 'timer'],
  'shared': ['detail'],
  'sources': ['event', 'ownership', 'queue', 'time_limit', 'timer'],
}
