mode: trace
