# Check in four steps whether anything has changed since the baseline.
mode: trace
