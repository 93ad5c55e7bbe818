"""KITTI's folders."""

import numpy as np
import pytest
from helpers import DATA, assert_close
from kitti import CALIBRATION, CAMERA, label_line, write_frame
from numpy.testing import assert_array_equal

import tf_sparseconv as sc

RECORDED = DATA.parent / "reference" / "detection"
BOX = [12, 3, -1, 4, 2, 1.5, 0.25]
CAR = label_line("Car", BOX)


@pytest.mark.skipif(not RECORDED.is_dir(), reason="the cases with KITTI's labels are not present")
@pytest.mark.parametrize("name", ["street", "scored", "no_objects"])
def test_boxes_equal_openpcdets(tmp_path, name):
    case = np.load(RECORDED / f"kitti_{name}.npz")
    write_frame(tmp_path, "a", str(case["label_text"]), str(case["calib_text"]))
    classes = sorted({"Car", *case["names"].tolist()})
    (cloud,) = sc.data.read_kitti(tmp_path, classes=classes)
    assert [classes[each] for each in cloud["box_labels"].numpy()] == case["names"].tolist()
    assert_close(cloud["boxes"], case["boxes"], 2e-6)


def test_frames_and_classes_are_chosen(tmp_path):
    others = label_line("Van", BOX) + label_line("DontCare", [-1] * 7) + label_line("cyclist", BOX)
    write_frame(tmp_path, "000007", "\ufeff" + (CAR + others + "\n").replace("\n", "\r\n"))
    write_frame(tmp_path, "000003", "")
    empty, cloud = sc.data.read_kitti(tmp_path)
    assert empty["boxes"].shape == (0, 7) and cloud["box_labels"].numpy().tolist() == [0, 2]
    assert_close(cloud["boxes"], [BOX, BOX], 1e-7)
    assert_array_equal(np.hstack([cloud["positions"], cloud["features"]]), [[1, 2, 3, 0.5]])
    chosen = sc.data.read_kitti(tmp_path, [7, "\ufeff000003\n"], ["Van"])
    assert [len(each["boxes"]) for each in chosen] == [1, 0]
    shuffled = sc.data.read_kitti(tmp_path, shuffle=True, seed=0).repeat(8)
    orders = np.reshape([len(each["boxes"]) for each in shuffled], (8, 2))
    assert set(map(tuple, orders)) == {(0, 2), (2, 0)}


def test_only_the_cameras_view_is_kept(tmp_path):
    """From 7 m, a pixel is a centimetre wide. The camera is at z = 1."""
    seen = [[7, 5.99, 1, 1], [7, -6.41, 1, 2], [7, 0, 2.79, 3], [7, 0, -0.94, 4]]
    unseen = [[7, 6.01, 1, 0], [7, -6.43, 1, 0], [7, 0, 2.81, 0], [7, 0, -0.96, 0], [-7, 0, 1, 0]]
    write_frame(tmp_path, "a", CAR, CALIBRATION + CAMERA, unseen + seen)
    (cloud,) = sc.data.read_kitti(tmp_path, image_size=(1242, 375))
    assert_array_equal(np.hstack([cloud["positions"], cloud["features"]]), np.float32(seen))
    with pytest.raises(ValueError, match="image_size: expected a width and a height"):
        sc.data.read_kitti(tmp_path, image_size=1242)
    write_frame(tmp_path, "a", CAR)
    with pytest.raises(ValueError, match="has no line for P2"):
        sc.data.read_kitti(tmp_path, image_size=(1242, 375))


@pytest.mark.skipif(not (DATA / "kitti").is_dir(), reason="KITTI's frames are not present")
def test_real_scans_that_were_cropped_to_the_view_just_fit_it():
    whole, same, narrower = (
        [len(each["positions"]) for each in sc.data.read_kitti(DATA / "kitti", image_size=size)]
        for size in (None, (1242, 375), (1220, 375))
    )
    assert same == whole and np.all(np.less(narrower, whole))


def test_doubtful_classes_are_named(tmp_path):
    write_frame(tmp_path, "a", CAR + label_line("Bus", BOX))
    with pytest.warns(UserWarning, match="classes: no frame .* has a") as caught:
        sc.data.read_kitti(tmp_path, classes=["Bus", "Cars", "Tram"])
    assert [str(each.message).split()[-1] for each in caught] == ["'Cars'."]
    with pytest.raises(ValueError, match="differ in more than case"):
        sc.data.read_kitti(tmp_path, classes=["Car", "car"])


@pytest.mark.parametrize(
    ("labels", "calibration", "message"),
    [
        (CAR + "Car 1 2", CALIBRATION, "a.txt, line 2: expected 15 fields"),
        (CAR.replace("1.5", "1,5"), CALIBRATION, "line 1: .*'1,5'"),
        (CAR.replace("1.5", "nan"), CALIBRATION, "line 1: expected finite"),
        (CAR.replace("1.5", "-1.5"), CALIBRATION, "negative size"),
        (CAR, CALIBRATION.replace("R0_", "R_"), "a.txt: has no line for R0_rect"),
        (CAR, CALIBRATION[:-3], "line 2: Tr_velo_to_cam needs 12 numbers, but has 11"),
        (CAR, CALIBRATION.replace("1", "0"), "cannot be inverted"),
    ],
)
def test_a_malformed_file_is_named(tmp_path, labels, calibration, message):
    write_frame(tmp_path, "a", labels, calibration)
    with pytest.raises(ValueError, match=message):
        sc.data.read_kitti(tmp_path)


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(ValueError, match="folder: .* has no scans"):
        sc.data.read_kitti(tmp_path)
    for path in ("velodyne/a.bin", "label_2/a.txt", "calib/a.txt"):
        write_frame(tmp_path, "a", CAR)
        (tmp_path / path).unlink()
        with pytest.raises(FileNotFoundError, match=f"{path}: is missing"):
            sc.data.read_kitti(tmp_path, ["a"])
    for name in ("frames", "classes"):
        with pytest.raises(TypeError, match=f"{name}: expected a list"):
            sc.data.read_kitti(tmp_path, **{name: "a"})
    with pytest.raises(TypeError, match="frames: expected an integer, but got 7.0"):
        sc.data.read_kitti(tmp_path, [7.0])
