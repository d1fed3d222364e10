"""Object detection."""

from expframe import Plugin

plugin = Plugin(task="expframe.tasks.detection.task.Detection")
