"""The layers for one number of axes, such as `Conv3D`."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._base import register
from ._convolution import Conv, ConvTranspose, DepthwiseConv
from ._pooling import AveragePooling, MaxPooling, SumPooling, UpSampling

P = ParamSpec("P")
L = TypeVar("L")


def _like(
    general: Callable[Concatenate[L, int, P], None], rank: int
) -> Callable[[Any], Callable[Concatenate[Any, P], None]]:
    """Replaces a constructor by `general` without its `rank`, for type checkers too."""

    def __init__(self: L, /, *args: P.args, **kwargs: P.kwargs) -> None:
        general(self, rank, *args, **kwargs)

    signature = inspect.signature(general)
    parameters = [each for each in signature.parameters.values() if each.name != "rank"]
    __init__.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return lambda _: __init__


def _of_fixed_rank(cls: type[L]) -> type[L]:
    general: Any = cls.__base__

    def get_config(self: L) -> dict[str, Any]:
        return {key: value for key, value in general.get_config(self).items() if key != "rank"}

    cls.get_config = get_config  # type: ignore[attr-defined]
    cls.__doc__ = f"`{general.__name__}` without the argument `rank`."
    return register(cls)


@_of_fixed_rank
class Conv1D(Conv):
    @_like(Conv.__init__, 1)
    def __init__(self) -> None: ...


@_of_fixed_rank
class Conv2D(Conv):
    @_like(Conv.__init__, 2)
    def __init__(self) -> None: ...


@_of_fixed_rank
class Conv3D(Conv):
    @_like(Conv.__init__, 3)
    def __init__(self) -> None: ...


@_of_fixed_rank
class Conv4D(Conv):
    @_like(Conv.__init__, 4)
    def __init__(self) -> None: ...


@_of_fixed_rank
class Conv1DTranspose(ConvTranspose):
    @_like(ConvTranspose.__init__, 1)
    def __init__(self) -> None: ...


@_of_fixed_rank
class Conv2DTranspose(ConvTranspose):
    @_like(ConvTranspose.__init__, 2)
    def __init__(self) -> None: ...


@_of_fixed_rank
class Conv3DTranspose(ConvTranspose):
    @_like(ConvTranspose.__init__, 3)
    def __init__(self) -> None: ...


@_of_fixed_rank
class Conv4DTranspose(ConvTranspose):
    @_like(ConvTranspose.__init__, 4)
    def __init__(self) -> None: ...


@_of_fixed_rank
class DepthwiseConv1D(DepthwiseConv):
    @_like(DepthwiseConv.__init__, 1)
    def __init__(self) -> None: ...


@_of_fixed_rank
class DepthwiseConv2D(DepthwiseConv):
    @_like(DepthwiseConv.__init__, 2)
    def __init__(self) -> None: ...


@_of_fixed_rank
class DepthwiseConv3D(DepthwiseConv):
    @_like(DepthwiseConv.__init__, 3)
    def __init__(self) -> None: ...


@_of_fixed_rank
class DepthwiseConv4D(DepthwiseConv):
    @_like(DepthwiseConv.__init__, 4)
    def __init__(self) -> None: ...


@_of_fixed_rank
class MaxPooling1D(MaxPooling):
    @_like(MaxPooling.__init__, 1)
    def __init__(self) -> None: ...


@_of_fixed_rank
class MaxPooling2D(MaxPooling):
    @_like(MaxPooling.__init__, 2)
    def __init__(self) -> None: ...


@_of_fixed_rank
class MaxPooling3D(MaxPooling):
    @_like(MaxPooling.__init__, 3)
    def __init__(self) -> None: ...


@_of_fixed_rank
class MaxPooling4D(MaxPooling):
    @_like(MaxPooling.__init__, 4)
    def __init__(self) -> None: ...


@_of_fixed_rank
class AveragePooling1D(AveragePooling):
    @_like(AveragePooling.__init__, 1)
    def __init__(self) -> None: ...


@_of_fixed_rank
class AveragePooling2D(AveragePooling):
    @_like(AveragePooling.__init__, 2)
    def __init__(self) -> None: ...


@_of_fixed_rank
class AveragePooling3D(AveragePooling):
    @_like(AveragePooling.__init__, 3)
    def __init__(self) -> None: ...


@_of_fixed_rank
class AveragePooling4D(AveragePooling):
    @_like(AveragePooling.__init__, 4)
    def __init__(self) -> None: ...


@_of_fixed_rank
class SumPooling1D(SumPooling):
    @_like(SumPooling.__init__, 1)
    def __init__(self) -> None: ...


@_of_fixed_rank
class SumPooling2D(SumPooling):
    @_like(SumPooling.__init__, 2)
    def __init__(self) -> None: ...


@_of_fixed_rank
class SumPooling3D(SumPooling):
    @_like(SumPooling.__init__, 3)
    def __init__(self) -> None: ...


@_of_fixed_rank
class SumPooling4D(SumPooling):
    @_like(SumPooling.__init__, 4)
    def __init__(self) -> None: ...


@_of_fixed_rank
class UpSampling1D(UpSampling):
    @_like(UpSampling.__init__, 1)
    def __init__(self) -> None: ...


@_of_fixed_rank
class UpSampling2D(UpSampling):
    @_like(UpSampling.__init__, 2)
    def __init__(self) -> None: ...


@_of_fixed_rank
class UpSampling3D(UpSampling):
    @_like(UpSampling.__init__, 3)
    def __init__(self) -> None: ...


@_of_fixed_rank
class UpSampling4D(UpSampling):
    @_like(UpSampling.__init__, 4)
    def __init__(self) -> None: ...
