"""A made-up scene with closed-form geometry: a slanted wall, and a board in front of it."""

import struct
from dataclasses import dataclass

import cv2
import h5py
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

SIZE = (160, 120)
CAMERA = np.array([[150.0, 0, 79.5], [0, 150, 59.5], [0, 0, 1]])
_WALL, _BOARD = np.array([0.2, 0.05, 1]) / 5, np.array([0, 0, 1]) / 3  # plane @ point = 1
_NOISE = np.random.default_rng(0).random((48, 48, 3), np.float32)
_TEXTURE = cv2.resize(_NOISE, (512, 512), interpolation=cv2.INTER_CUBIC).clip(0, 1)


@dataclass
class Frame:
    pose: np.ndarray  # from the world to the camera

    @classmethod
    def number(cls, n):
        to_world = np.eye(4)
        to_world[:3, :3] = Rotation.from_rotvec([0.01 * n, -0.015 * n, 0.02 * n]).as_matrix()
        to_world[:3, 3] = [0.35 * n - 0.8, 0.04 * n, 0.05 * n]
        return cls(np.linalg.inv(to_world))

    def cast(self, pixels, camera=CAMERA):
        """The points in the world that the pixels (n, 2) show, and whether they are the board's."""
        to_world = np.linalg.inv(self.pose)
        rays = np.c_[pixels, np.ones(len(pixels))] @ np.linalg.inv(camera).T @ to_world[:3, :3].T
        origin = to_world[:3, 3]
        wall, board = (
            origin + rays * ((1 - plane @ origin) / (rays @ plane))[:, None]
            for plane in (_WALL, _BOARD)
        )
        is_board = (abs(board[:, :2]) < (0.5, 0.45)).all(axis=1)
        return np.where(is_board[:, None], board, wall), is_board

    def project(self, points, camera=CAMERA):
        own = (points @ self.pose[:3, :3].T + self.pose[:3, 3]) @ camera.T
        return own[:, :2] / own[:, 2:], own[:, 2]

    def render(self):
        points, is_board = self.cast(grid_of(SIZE))
        places = (points[:, :2] * 50 + 256 + 100 * is_board[:, None]).astype(np.float32)
        colours = cv2.remap(_TEXTURE, places.reshape(*SIZE[::-1], 2), None, cv2.INTER_LINEAR)
        depth = self.project(points)[1].reshape(SIZE[::-1]).astype(np.float32)
        return Image.fromarray((colours * 255).astype(np.uint8)), depth


FRAMES = [Frame.number(n) for n in range(6)]


def grid_of(size):
    return np.indices(size[::-1])[::-1].reshape(2, -1).T.astype(float)


def _made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_rgbd(root, scenes=("a", "b"), floats=False):
    for scene in scenes:
        for n, frame in enumerate(FRAMES):
            image, depth = _marked(frame, scene)
            stem = _made(root / scene / f"frame-{n:06d}")
            image.save(f"{stem}.color.png")
            if floats:
                np.save(f"{stem}.depth.npy", depth * 1000)
            else:
                Image.fromarray((depth * 1000).round().astype(np.uint16)).save(f"{stem}.depth.png")
            np.savetxt(f"{stem}.pose.txt", np.linalg.inv(frame.pose))
    np.savetxt(root / "camera-intrinsics.txt", CAMERA)
    return root


def write_scannet(root, scenes=("a", "b")):
    """The colour is larger than the depth, and the frames are numbered without leading zeros."""
    for scene in scenes:
        folder, intrinsics = root / "scans" / scene, np.eye(4)
        for n, frame in enumerate(FRAMES):
            image, depth = _marked(frame, scene)
            image.resize((320, 240)).save(_made(folder / f"color/{4 * n}.jpg"))
            millimetres = Image.fromarray((depth * 1000).round().astype(np.uint16))
            millimetres.save(_made(folder / f"depth/{4 * n}.png"))
            np.savetxt(_made(folder / f"pose/{4 * n}.txt"), np.linalg.inv(frame.pose))
        intrinsics[:3, :3] = CAMERA
        np.savetxt(_made(folder / "intrinsic/intrinsic_depth.txt"), intrinsics)
    return root


def write_megadepth(root, scenes=("a", "b")):
    """As D2-Net's scene files, with an absent image first."""
    for scene in scenes:
        views = [[None] * 4]
        for n, frame in enumerate(FRAMES):
            image, depth = _marked(frame, scene)
            names = f"Undistorted_SfM/{scene}/images/{n}.png", f"phoenix/{scene}/depths/{n}.h5"
            image.save(_made(root / names[0]))
            with h5py.File(_made(root / names[1]), "w") as file:
                file["depth"] = depth
            views.append([*names, CAMERA, frame.pose])
        keys = ("image_paths", "depth_paths", "intrinsics", "poses")
        columns = zip(keys, zip(*views, strict=True), strict=True)
        arrays = {key: np.fromiter(column, object) for key, column in columns}
        overlaps = 1 - 0.15 * abs(np.arange(7) - np.arange(7)[:, None])
        np.savez(_made(root / f"scene_info/{scene}.npz"), **arrays, overlap_matrix=overlaps)
    return root


def write_colmap(root, scenes=("a", "b"), binary=True, model="PINHOLE", distortion=()):
    """Each frame sees ten points, of which the next sees seven."""
    parameters = [150, 150, 80, 60, *distortion]
    for scene in scenes:
        folder, text, packed = root / scene, "# images\n", struct.pack("<Q", len(FRAMES))
        for n, frame in enumerate(FRAMES):
            (image, depth), name = _marked(frame, scene), f"view {n}.png"
            image.save(_made(folder / "images" / name))
            file = _made(folder / f"stereo/depth_maps/{name}.geometric.bin")
            file.write_bytes(b"160&120&1&" + depth.tobytes())
            pose = [
                *np.roll(Rotation.from_matrix(frame.pose[:3, :3]).as_quat(), 1),
                *frame.pose[:3, 3],
            ]
            points = [-1, *range(3 * n, 3 * n + 10)]
            text += f"{n + 1} {' '.join(map(str, pose))} 7 {name}\n"
            text += " ".join(f"1.5 2.5 {point}" for point in points) + "\n"
            packed += struct.pack("<I7dI", n + 1, *pose, 7) + name.encode() + b"\0"
            packed += struct.pack("<Q", len(points))
            packed += b"".join(struct.pack("<2dq", 1.5, 2.5, point) for point in points)
        model_folder = _made(folder / "sparse/0/images").parent
        if binary:
            (model_folder / "images.bin").write_bytes(packed)
            cameras = struct.pack("<QIiQQ4d", 1, 7, 1, *SIZE, *parameters)
            (model_folder / "cameras.bin").write_bytes(cameras)
        else:
            (model_folder / "images.txt").write_text(text)
            line = " ".join(map(str, [7, model, *SIZE, *parameters]))
            (model_folder / "cameras.txt").write_text(f"# cameras\n{line}\n")
    return root


def write_pose_pairs(root):
    """Each frame with the next but one, as SuperGlue lists them."""
    lines = []
    for n, frame in enumerate(FRAMES):
        frame.render()[0].save(_made(root / f"scene/{n}.png"))
        if n > 1:
            pose = frame.pose @ np.linalg.inv(FRAMES[n - 2].pose)
            numbers = " ".join(map(str, [*CAMERA.flat, *CAMERA.flat, *pose.flat]))
            lines.append(f"scene/{n - 2}.png scene/{n}.png 0 0 {numbers}\n")
    (root / "pairs_with_gt.txt").write_text("".join(lines))
    return root


def write_sequences(root, names=("v_wall", "i_wall"), pairs=2):
    """In the layout of HPatches: image n is the first, moved by n pixels."""
    first = FRAMES[0].render()[0]
    for name in names:
        (marked := first.copy()).putpixel((0, 0), tuple(name.encode()[-3:]))
        marked.putpixel((1, 0), tuple(name.encode()[:3]))
        marked.save(_made(root / name / "1.ppm"))
        for n in range(2, pairs + 2):
            first.rotate(0, translate=(n, 0)).save(root / name / f"{n}.ppm")
            np.savetxt(root / name / f"H_1_{n}", [[1, 0, n], [0, 1, 0], [0, 0, 1]])
    return root


def _marked(frame, scene):
    """So that no scene is a copy of another."""
    image, depth = frame.render()
    image.paste((ord(scene[-1]) * 97 % 256,) * 3, (0, 0, 4, 4))
    return image, depth
