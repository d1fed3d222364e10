wandb:
  _target_: expframe.trackers.wandb.WandB
  project: expframe
  entity: null
  mode: null  # online or offline; null: WANDB_MODE
