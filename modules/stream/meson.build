module = {'partitions': ['event', 'queue', 'timer'], 'sources': ['event', 'queue', 'timer']}
