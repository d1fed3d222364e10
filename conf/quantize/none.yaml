# Stay in floating point.
mode: none
