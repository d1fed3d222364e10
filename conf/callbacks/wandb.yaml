# Log to Weights & Biases.
wandb:
  _target_: expframe.trackers.wandb.WandB
  project: expframe  # the project that gets the run
  entity: null  # the team or user that owns the project; null: your default
  mode: null  # online or offline; null: WANDB_MODE
