"""Writes point files byte by byte, apart from the code that reads them."""

import struct

import numpy as np

_PLY_TYPES = {"f8": "double", "f4": "float", "u1": "uchar", "i1": "char", "i4": "int"}
_RECORD_HEADERS = {False: "<2x16sHH32x", True: "<2x16sHQ32x"}


def text_rows(records, separator=" "):
    return "".join(separator.join(map(repr, row)) + "\n" for row in records.tolist())


def ply(records, encoding="binary_little_endian"):
    """With one triangle after the vertices."""
    properties = [f"property {_PLY_TYPES[kind[1:]]} {name}" for name, kind in records.dtype.descr]
    lines = ["ply", f"format {encoding} 1.0", "comment kept", f"element vertex {len(records)}"]
    lines += [*properties, "element face 1", "property list uchar int vertex_indices"]
    header = "\n".join([*lines, "end_header\n"]).encode()
    if encoding == "ascii":
        return header + (text_rows(records) + "3 0 1 2\n").encode()
    order = ">" if "big" in encoding else "<"
    body = records.astype(records.dtype.newbyteorder(order)).tobytes()
    return header + body + struct.pack(f"{order}B3i", 3, 0, 1, 2)


def pcd(records, encoding="binary"):
    names = records.dtype.names
    types = [records.dtype[name] for name in names]
    header = {
        "VERSION": ["0.7"],
        "FIELDS": names,
        "SIZE": [kind.base.itemsize for kind in types],
        "TYPE": [kind.base.kind.upper() for kind in types],
        "COUNT": [kind.itemsize // kind.base.itemsize for kind in types],
        "WIDTH": [len(records)],
        "HEIGHT": [1],
        "VIEWPOINT": [1.5, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0],
        "POINTS": [len(records)],
        "DATA": [encoding],
    }
    head = "".join(f"{key} {' '.join(map(str, values))}\n" for key, values in header.items())
    if encoding == "ascii":
        return (head + text_rows(records)).encode()
    if encoding == "binary":
        return head.encode() + records.tobytes()
    plain = b"".join(records[name].tobytes() for name in names)
    runs = [plain[start : start + 32] for start in range(0, len(plain), 32)]
    packed = b"".join(bytes([len(run) - 1]) + run for run in runs)  # LZF with literals only
    return head.encode() + struct.pack("<II", len(packed), len(plain)) + packed


def las_record(user, number, content, extended=False):
    return struct.pack(_RECORD_HEADERS[extended], user, number, len(content)) + content


def las(rows, minor=4, point_format=6, vlrs=(), evlrs=(), padding=b"", is_wkt=False):
    """`rows` is a table of bytes, whose first twelve columns are the positions in centimetres."""
    header = bytearray({3: 235, 4: 375}.get(minor, 227))
    positions = rows[:, :12].copy().view("<i4") / 100 if len(rows) else np.zeros((1, 3))
    bounds = np.column_stack([positions.max(axis=0), positions.min(axis=0)]).ravel()
    start = len(header) + sum(map(len, vlrs)) + len(padding)
    struct.pack_into("<4sHH", header, 0, b"LASF", 7, 16 * is_wkt)
    struct.pack_into("<BB32s32sHH", header, 24, 1, minor, b"caf\xe9\0left over", b"tests", 0, 0)
    sizes = len(header), start, len(vlrs), point_format, rows.shape[1], len(rows)
    struct.pack_into("<HIIBHI", header, 94, *sizes)
    struct.pack_into("<12d", header, 131, 0.01, 0.01, 0.01, 0, 0, 0, *bounds)
    if minor == 4:
        first_evlr = start + rows.size if evlrs else 0
        struct.pack_into("<QIQ", header, 235, first_evlr, len(evlrs), len(rows))
    return bytearray(b"".join([header, *vlrs, padding, rows.tobytes(), *evlrs]))


def las_rows(rng, count=50, size=30):
    """Noise in every byte, but for positions that stay within 100 m."""
    rows = rng.integers(0, 256, (count, size), np.uint8)
    rows[:, :12] = rng.integers(0, 10_000, (count, 3), "<i4").view(np.uint8)
    return rows


def geo_keys(*keys):
    """A record of GeoTIFF keys, from pairs of a key and its value."""
    rows = [(1, 1, 0, len(keys)), *((key, 0, 1, value) for key, value in keys)]
    return las_record(b"LASF_Projection", 34735, np.array(rows, "<u2").tobytes())


def extra_dimensions(*dimensions, extended=False):
    """A record of descriptors, from tuples of a name, a type's number, and options."""
    parts = [
        struct.pack("<2xBB32s76xd16xd16x32s", kind, options, name, 0.5, 10, b"R\xe9flectance")
        for name, kind, options in dimensions
    ]
    return las_record(b"LASF_Spec", 4, b"".join(parts), extended)


def write(path, records, encoding=None):
    options = [encoding] if encoding else []
    if path.suffix == ".npy":
        np.save(path, records)
    elif path.suffix == ".csv":
        path.write_text(",".join(records.dtype.names) + "\n" + text_rows(records, ","))
    else:
        path.write_bytes({".ply": ply, ".pcd": pcd}[path.suffix](records, *options))
    return path


FORMS = [
    (".ply", "ascii"),
    (".ply", "binary_little_endian"),
    (".ply", "binary_big_endian"),
    (".pcd", "ascii"),
    (".pcd", "binary"),
    (".pcd", "binary_compressed"),
    (".npy", None),
    (".csv", None),
]
