"""Users of ONNX files, who have ONNX Runtime, Pillow and OpenCV, and follow only the metadata."""

import json

import cv2
import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def load(file):
    session = onnxruntime.InferenceSession(file)
    texts = session.get_modelmeta().custom_metadata_map
    return session, {key: json.loads(text) for key, text in texts.items()}


def prepare(path, how):
    image = ImageOps.exif_transpose(Image.open(path)).convert(how["channels"])
    size, (width, height), side = image.size, image.size, min(image.size)
    if how["center_square"]:
        left, top = (width - side) // 2, (height - side) // 2
        image = image.crop((left, top, left + side, top + side))
    if how["size"]:
        image = image.resize(how["size"][::-1], Image.Resampling[how["interpolation"].upper()])
    pixels = (np.asarray(image) / how["range"][1] - how["mean"]) / how["std"]
    return pixels.transpose(2, 0, 1)[None].astype(np.float32), np.array(size)


def classify(file, path):
    session, metadata = load(file)
    return session.run(["logits"], {"image": prepare(path, metadata["preprocessing"])[0]})[0][0]


def detect(file, path):
    session, metadata = load(file)
    image, size = prepare(path, metadata["preprocessing"])
    boxes, scores = session.run(["boxes", "scores"], {"image": image})
    return boxes[0] * np.tile(size / image.shape[:1:-1], 2), scores[0]


def estimate_depth(file, path):
    session, metadata = load(file)
    image, size = prepare(path, metadata["preprocessing"])
    return cv2.resize(session.run(["depth"], {"image": image})[0][0], size)


def estimate_flow(file, *paths):
    session, metadata = load(file)
    (target, _), (source, size) = (prepare(path, metadata["preprocessing"]) for path in paths)
    flow = session.run(["flow"], {"target": target, "source": source})[0][0].transpose(1, 2, 0)
    grid = np.indices(target.shape[2:])[::-1].transpose(1, 2, 0)
    return (grid + flow + 0.5) * size / source.shape[:1:-1] - 0.5 - grid


def match(file, *paths):
    session, metadata = load(file)
    how, views = metadata["features"], []
    for path in paths:
        grey = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("L"))
        sift = cv2.SIFT.create(how["keypoints"], contrastThreshold=how["contrast_threshold"])
        points, descriptors = sift.detectAndCompute(grey, None)
        best = np.argsort([-p.response for p in points], kind="stable")[: how["keypoints"]]
        xy, size = np.array([points[n].pt for n in best]), np.array(grey.shape[::-1])
        roots = np.sqrt(descriptors[best]) if how["kind"] == "rootsift" else descriptors[best]
        view = {"keypoints": xy, "positions": (xy - (size - 1) / 2) / size.max()}
        view |= {"descriptors": roots / np.linalg.norm(roots, axis=1, keepdims=True)}
        views.append(view | {"scores": [points[n].response for n in best], "mask": [1] * len(xy)})
    count = max(len(view["mask"]) for view in views)
    pad = lambda x: np.pad(x, [(0, count - len(x))] + [(0, 0)] * (np.ndim(x) - 1))  # noqa: E731
    inputs = {key: np.float32([[pad(view[key]) for view in views]]) for key in views[0]}
    return [x[0] for x in session.run(None, inputs | {"mask": inputs["mask"] > 0})]
