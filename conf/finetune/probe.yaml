# Freeze the pretrained part, and train only the head.
mode: probe
