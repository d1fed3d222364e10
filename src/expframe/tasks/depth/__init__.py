"""Depth from a single image."""

from expframe import Plugin

plugin = Plugin(task="expframe.tasks.depth.task.Depth")
