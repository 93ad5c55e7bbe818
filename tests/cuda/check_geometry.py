"""Sets, kernel maps and points. Rows must come in the same order as on the CPU."""

import _kernels
import numpy as np
import oracle
from device import Device, float_type
from harness import Check, Lists, brute_force_lists, cloud_of, cube

FAR = 2**30


def first_appearance(voxels):
    rows = {}
    places = [rows.setdefault(tuple(voxel), len(rows)) for voxel in voxels.tolist()]
    return np.array(list(rows), np.int64).reshape(-1, voxels.shape[1]), np.array(places, np.int64)


def integers(rows):
    return np.array(list(rows), np.int64)


class Sets(Check):
    def clouds(self):
        """Keys of up to 32, 64 and 128 bits."""
        near = self.voxels(300)
        yield from (near[:0], near[:1], near, self.voxels(70, 1, 50), self.voxels(90, 7, 2))
        for reach in (2**14, FAR):
            yield np.vstack([near, near[:40] + np.array([0, reach, -reach, reach])])

    def test_merging_and_striding(self):
        for distinct in self.clouds():
            for voxels in (distinct, self.rng.permutation(np.vstack([distinct, distinct[::3]]))):
                with self.subTest(shape=voxels.shape):
                    self.check_set(voxels)

    def check_set(self, voxels):
        rank = voxels.shape[1] - 1
        unit, coarse = [1] * rank, [2, 3, 1, 2, 2, 2, 2][:rank]
        queries = np.vstack([voxels[::2], voxels[::2] + 1])

        def run(device):
            backend = device.backend
            manager, rows = _kernels.Manager.create(backend, device.array(voxels), unit, True)
            arrays = [
                manager.coordinates(backend, unit),
                rows,
                manager.coordinates(backend, coarse),
                manager.parent_rows(backend, unit, coarse),
                manager.find(backend, device.array(queries)),
                manager.batch_map(backend, unit).lists(backend, False).index,
            ]
            return [*map(device.fetch, arrays), np.array(manager.batch_size())]

        root, rows = first_appearance(voxels)
        parents, row_of = oracle.floored(root.tolist(), coarse), cloud_of(root).rows
        parent_rows = [parents.index(oracle.floored([v], coarse)[0]) for v in root.tolist()]
        found = [row_of.get(tuple(query), -1) for query in queries.tolist()]
        expected = [root, rows, parents, parent_rows, found, root[:, 0]]
        self.check(run, [*map(integers, expected), root[:, 0].max(initial=-1) + 1])

    def test_expansion(self):
        offsets = cube(3, 3)
        for count, stride, shape in [(0, 1, []), (80, 1, []), (80, 2, []), (80, 4, [1, 2, 1])]:
            voxels, strides = self.voxels(count) * [1, 2, 2, 2], [stride] * 3

            def run(device):
                manager, flat = device.manager(voxels, 2), offsets.ravel().tolist()
                expanded = manager.expand(device.backend, [2] * 3, strides, flat, shape)
                return [device.fetch(expanded.coordinates(device.backend, strides))]

            where = {"strides": 2, "transposed": True} if stride == 1 else {"strides": stride // 2}
            cloud = cloud_of(voxels, 2)
            links = oracle.link(cloud, offsets, expand=True, out_shape=shape or None, **where)[1]
            self.check(run, [integers(links)])

    def test_union(self):
        parts = [self.voxels(200), self.voxels(0), self.voxels(150)]

        def run(device):
            managers = [device.manager(part) for part in parts]
            united = _kernels.Manager.union(device.backend, managers, [1] * 3)
            return [device.fetch(united.coordinates(device.backend, [1] * 3))]

        self.check(run, [np.unique(np.vstack(parts), axis=0)])

    def test_refusals(self):
        voxels = self.voxels(300)
        for pattern, bad, stride in [
            ("rows 7 and 300 are both", np.vstack([voxels, voxels[[7, 3]]]), 1),
            ("row 300 has batch index -1", np.vstack([voxels, [[-1, 0, 0, 0], [-2, 0, 0, 0]]]), 1),
            ("not a multiple", voxels, 2),
            ("128", np.array([[0] + [-FAR] * 5, [0] + [FAR] * 5]), 1),
        ]:
            self.check_refusal(lambda device: device.manager(bad, stride), pattern)
        edge = np.array([[0, 0], [0, 2**31 - 1]])
        for stride, steps in [(1, [0, 1]), (4, [4, 5, 0, -3])]:
            self.check_refusal(
                lambda device: device.manager(edge).expand(
                    device.backend, [1], [stride], steps, []
                ),
                rf"\(0, 2147483647\) by \({steps[1]}\) gives a voxel outside int32",
            )


class Maps(Check):
    def check_map(self, voxels, offsets, strides=1, target=None):
        rank = voxels.shape[1] - 1

        def run(device):
            source = device.manager(voxels)
            sink = source if target is None else device.manager(target, strides)
            flat = offsets.ravel().tolist()
            map_ = source.kernel_map(device.backend, [1] * rank, sink, [strides] * rank, flat)
            return device.lists(map_) + device.lists(map_, reverse=True)

        given = None if target is None else cloud_of(target).rows
        lists = brute_force_lists(cloud_of(voxels), offsets, strides=strides, voxels=given)
        self.check(run, [*lists[:3], *lists.inverted()[:3]])

    def test_tile_edges(self):
        for count in (0, 1, 127, 128, 129, 300):
            self.check_map(self.voxels(count), cube(3, 3))

    def test_kernels(self):
        self.check_map(self.voxels(200), cube(2, 3), strides=2)
        self.check_map(self.voxels(200), cube(3, 3) * 2, strides=3)
        self.check_map(self.voxels(150), cube(5, 3))
        self.check_map(self.voxels(40, 2), cube(9, 2) * 2)  # more runs than one launch takes
        self.check_map(self.voxels(60, 1, 50), cube(21, 1))
        self.check_map(self.voxels(100, 7, 2), self.rng.integers(-1, 2, (40, 7)))

    def test_kernel_too_large_for_a_table(self):
        self.check_map(self.voxels(50, 2), cube(23, 2))

    def test_targets(self):
        for count, target in [(200, 150), (0, 150), (200, 0)]:
            self.check_map(self.voxels(count), cube(3, 3), target=self.voxels(target))

    def test_long_keys(self):
        near = self.voxels(150)
        self.check_map(np.vstack([near, near + np.array([0, FAR, -FAR, FAR])]), cube(3, 3))

    def test_objects_move_between_devices(self):
        voxels, offsets = self.voxels(200), cube(3, 3)
        lists = brute_force_lists(cloud_of(voxels), offsets)
        for home in (Device(_kernels.Backend.cpu(1)), Device(_kernels.Backend.cuda(False))):
            manager, maps = home.manager(voxels), [home.submanifold_map(voxels, offsets)]
            maps.append(home.list_map(lists))

            def run(device):
                moved = manager.on(device.backend).coordinates(device.backend, [2] * 3)
                parts = [part for each in maps for part in device.lists(each.on(device.backend))]
                return [device.fetch(moved), *parts]

            self.check(run, [integers(oracle.floored(voxels.tolist(), [2] * 3)), *lists[:3] * 2])


class Points(Check):
    def test_voxels_maps_and_weights(self):
        for count, stride, dtype in [(0, 1, "float32"), (300, 1, "float64"), (300, 2, "float32")]:
            sizes, items = np.array([0.5, 0.25, 1]), self.rng.integers(0, 2, count)
            positions = self.rng.normal(size=(count, 3)) + np.array([6e5, 0, 0])

            def run(device):
                backend, strides = device.backend, [stride] * 3
                arrays = device.array(positions, "float64"), device.array(items)
                cloud = _kernels.PointCloud(backend, *arrays, sizes.tolist())
                voxels = cloud.manager()
                weights = device.fetch(cloud.corner_weights(backend, strides, float_type(dtype)))
                return [
                    device.fetch(voxels.coordinates(backend, [1] * 3)),
                    device.lists(cloud.voxel_map(backend, voxels, strides, False))[1],
                    *device.lists(cloud.voxel_map(backend, voxels, strides, True))[:2],
                    weights.view(dtype),
                ]

            root, _ = first_appearance(np.column_stack([items, positions // sizes]).astype(int))
            coarse = root if stride == 1 else integers(oracle.floored(root.tolist(), [stride] * 3))
            rows = cloud_of(coarse).rows
            corners = [
                list(oracle.corners(item, position, np.array([stride] * 3)))
                for item, position in zip(items, positions / sizes, strict=True)
            ]
            present = [[(0, rows[v]) for v, _ in each if v in rows] for each in corners]
            nearest = integers(rows[each[0][0]] for each in corners)
            weights = np.array([weight for each in corners for _, weight in each], np.float64)
            expected = [root, nearest, *Lists.of(present, len(rows), 1)[:2], weights]
            self.check(run, expected, oracle.TOLERANCE[dtype])

    def test_refusals(self):
        for value, pattern in [(np.nan, "not finite"), (1e12, "outside int32")]:
            positions = np.where(np.arange(600)[:, None] >= 290, value, [0.0, 0.0])

            def run(device):
                arrays = device.array(positions, "float64"), device.array([])
                _kernels.PointCloud(device.backend, *arrays, [1.0, 1.0])

            self.check_refusal(run, f"row 290 .*{pattern}")
