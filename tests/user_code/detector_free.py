import cv2
import numpy as np
import torch


class Tracker(torch.nn.Module):
    """Follows a grid of points by Lucas and Kanade's method."""

    def match(self, batch):
        for pair in zip(batch["image0"], batch["image1"], strict=True):
            first, second = ((image.mean(0) * 255).byte().numpy() for image in pair)
            starts = np.float32(np.indices((8, 8)).reshape(2, -1).T + 3) / 13 * len(first)
            ends, is_found, _ = cv2.calcOpticalFlowPyrLK(first, second, starts, None)
            yield tuple(map(torch.from_numpy, (starts, ends, np.float32(is_found[:, 0]))))
