# Train the pretrained part too, and its early layers most slowly.
mode: full
