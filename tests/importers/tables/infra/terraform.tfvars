reads = 300
