"""Writes the files beside it with PyTorch, and what its checkpoints hold as `expected.npz`."""

import argparse
import collections
import fractions
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(__file__).parent
torch.manual_seed(0)


def state_of_every_kind():
    base, tagged = torch.randn(4, 6), torch.randn(2)
    tagged.note = "a tensor with an attribute"
    kinds = "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8"
    return collections.OrderedDict(
        {f"as.{kind}": (torch.rand(3) * 99).to(getattr(torch, kind)) for kind in kinds},
        base=base,
        view=base.T[1::2, 1:],
        expanded=base[2].expand(3, 6),
        channels_last=torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last),
        scalar=torch.tensor(2.5),
        empty=torch.zeros(0, 3),
        parameter=torch.nn.Parameter(torch.randn(2)),
        tagged=tagged,
        numpy=np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        numpy_big_endian=np.arange(3, dtype=">i4"),
        numpy_scalar=np.float32(1.5),
    )


def as_training_leaves_it():
    """With what Pointcept's and other training scripts put beside the weights."""
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler, rows = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 9), torch.randn(5, 3)
    model(rows).pow(3).sum().backward()
    optimizer.step()
    checkpoint = {
        "state_dict": torch.nn.DataParallel(model).state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler,
        "best_metric_value": np.float64(0.75),
        "options": argparse.Namespace(
            path=Path("a"), tags={"b"}, by={(1, 2): fractions.Fraction()}
        ),
    }
    return model, checkpoint, {"rows": rows, "outputs": model.eval()(rows)}


def as_numpy(value):
    if not torch.is_tensor(value):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()


state, (model, checkpoint, results) = state_of_every_kind(), as_training_leaves_it()
torch.save(state, FOLDER / "zipped.pth")
torch.save(state, FOLDER / "older.pth", _use_new_zipfile_serialization=False)
torch.save(checkpoint, FOLDER / "training.pth")
torch.save(model, FOLDER / "module.pth")
torch.serialization.set_crc32_options(False)
torch.save(state, FOLDER / "protocol_5_unchecked.pth", pickle_protocol=5)
np.savez_compressed(
    FOLDER / "expected.npz", **{k: as_numpy(v) for k, v in (state | results).items()}
)

dense = {"images": torch.randn(1, 3, 4, 5)}
for name, layer in {
    "conv": torch.nn.Conv2d(3, 3, 3),
    "transposed": torch.nn.ConvTranspose2d(3, 3, 3, stride=2),
    "depthwise": torch.nn.Conv2d(3, 6, 3, groups=3),
}.items():
    dense |= {name: layer(dense["images"]), **layer.state_dict(prefix=f"{name}.")}
np.savez(FOLDER / "dense.npz", **{key: as_numpy(value) for key, value in dense.items()})
