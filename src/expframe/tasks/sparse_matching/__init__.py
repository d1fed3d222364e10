"""Matching the keypoints of two images."""

from expframe import Plugin

plugin = Plugin(task="expframe.tasks.sparse_matching.task.SparseMatching")
