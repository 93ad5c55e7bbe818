"""IoU, suppression and points in boxes."""

import _kernels
import box_oracle
import numpy as np
from box_oracle import random_boxes
from device import float_type
from harness import Check

TYPES = ("float32", "float64")


def checked(device, boxes):
    dtype = boxes.dtype.name
    values = device.put(boxes, dtype)
    return device.backend.checked_boxes(float_type(dtype), values, *boxes.shape, "boxes")


class Boxes(Check):
    def test_iou_and_its_gradient(self):
        a, b = (random_boxes(self.rng, count, 5) for count in (5, 4))
        upstream = self.rng.normal(size=(5, 4))
        for mode in ("bev", "3d"):

            def slopes(which):
                both = [a, b]
                result = np.zeros(both[which].shape)
                for column, step in enumerate(np.eye(7) * 1e-6):
                    ahead, behind = (
                        box_oracle.iou(a + s * (which == 0), b + s * (which == 1), mode)
                        for s in (step, -step)
                    )
                    result[:, column] = ((ahead - behind) * upstream).sum(1 - which) / 2e-6
                return result

            expected = [box_oracle.iou(a, b, mode), slopes(0), slopes(1)]
            for dtype in TYPES:

                def run(device):
                    cuboids = [checked(device, each.astype(dtype)) for each in (a, b)]
                    pairs = _kernels.BoxPairs(float_type(dtype), *cuboids, mode == "3d", False)
                    iou, *gradients = (device.empty(each.shape, dtype) for each in expected)
                    device.backend.box_iou(pairs, iou.pointer)
                    for of_b, to in enumerate(gradients):
                        given = device.put(upstream, dtype)
                        device.backend.box_iou_backward(pairs, given, bool(of_b), 7, to.pointer)
                    return [each.numpy() for each in (iou, *gradients)]

                self.check(run, expected, 1e-5 if dtype == "float32" else 1e-7)

    def test_suppression(self):
        """The largest takes two rounds."""
        for count, dtype, most in [(0, "float32", 9), (90, "float64", 9), (1100, "float32", 999)]:
            boxes = random_boxes(self.rng, count, 3 * count**0.5, dtype)
            scores = np.round(self.rng.normal(size=count), 1)
            classes, splits = self.rng.integers(0, 2, count), [0, 0, count // 5, count]

            def run(device):
                given = checked(device, boxes), device.put(scores, dtype), device.array(classes)
                job = _kernels.Suppression(float_type(dtype), *given, splits, 0.1, most)
                return [device.fetch(device.backend.suppress_boxes(job))]

            overlaps = box_oracle.iou(boxes, boxes)
            self.check(run, [box_oracle.nms(overlaps, scores, 0.1, splits, classes, most)])

    def test_points_in_boxes(self):
        for count, dtype in [(0, "float32"), (30, "float32"), (30, "float64")]:
            boxes = random_boxes(self.rng, count, 8, dtype)
            boxes[:, 3:5] *= 2.0 ** self.rng.integers(-3, 2, (count, 1))
            points = (self.rng.random((300, 3)) * [8, 8, 2]).astype(dtype)
            points[0] = np.nan
            splits = [0, 100, 300], [0, count // 2, count]

            def run(device):
                given = device.put(points, dtype), checked(device, boxes)
                found = device.empty(300, "int32")
                job = _kernels.Containment(float_type(dtype), *given, *splits)
                device.backend.find_boxes(job, found.pointer)
                return [found.numpy()]

            self.check(run, [box_oracle.points_in_boxes(points, boxes, *splits)])

    def test_refusal(self):
        boxes = random_boxes(self.rng, 300)
        boxes[[270, 290], 4] = -1
        self.check_refusal(lambda device: checked(device, boxes), "boxes: row 270 .*negative")
