# Train the pretrained part like the rest.
mode: none
