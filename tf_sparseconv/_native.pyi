from collections.abc import Sequence

import numpy as np

MAX_RANK: int
MAX_KERNEL_VOLUME: int

def instruction_set() -> str: ...
def instruction_sets() -> list[str]: ...
def quantize(
    positions: np.ndarray, voxel_size: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]: ...
