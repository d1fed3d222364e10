# @package _global_
# A task that assumes nothing: it trains the config's loss terms, and scores the config's metrics.
defaults:
  - override /transforms: none

task:
  name: custom
  _target_: expframe.interfaces.task.Task
