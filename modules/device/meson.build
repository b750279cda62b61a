module = {'partitions': ['pci'], 'sources': ['choose', 'device', 'pci']}
