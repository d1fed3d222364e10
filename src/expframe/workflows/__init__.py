"""From a config to parts, and from parts to stages. The config goes no deeper than this.

Start reading at `train.py`.
"""
