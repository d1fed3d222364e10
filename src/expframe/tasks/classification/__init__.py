"""Image classification."""

from expframe import Plugin

plugin = Plugin(task="expframe.tasks.classification.task.Classification")
