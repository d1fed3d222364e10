# No gate.
mode: none
