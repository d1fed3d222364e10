# Freeze the pretrained part, and train low-rank adapters in it.
mode: lora
