"""A match for every pixel."""

from expframe import Plugin

plugin = Plugin(task="expframe.tasks.dense_matching.task.DenseMatching")
