"""`make gpu-check`: builds, checks and times the CUDA kernels on this machine's GPU."""

import argparse
import importlib.util
import shutil
import subprocess
import sys
import time
from pathlib import Path

from native_build import build
from running import ROOT, run_python

EVERY_CHECK = ("-m", "unittest", "discover", "-p", "check_*.py")
SHARED_MEMORY_CHECKS = (
    "-m",
    "unittest",
    "check_convolution.Convolutions.test_every_tile_shape",
    "check_convolution.Convolutions.test_steps_shared_among_blocks",
    "check_attention.Attention.test_every_tile_shape",
    "check_reduction",
)
# In this order, so that the steps which take longest, and tell least, are those that time may cut.
STEPS = ("checks", "waste", "network", "peer", "layer", "memcheck", "racecheck")


class Report:
    """Written after each step, so that a run that is cut short leaves what it found."""

    def __init__(self, path, seconds):
        self.path, self.text, self.passed = path, "# GPU check\n", True
        self.start, self.seconds = time.monotonic(), seconds

    def add(self, title, verdict, output=""):
        self.passed &= verdict != "FAILED"
        section = f"\n## {title}: {verdict}, at {time.monotonic() - self.start:.0f} s\n\n"
        section += f"```\n{output.strip()[-8000:]}\n```\n" if output else ""
        print(section, flush=True)
        self.text += section
        self.path.write_text(self.text)

    def run(self, title, module, *arguments, under=()):
        left = self.seconds - (time.monotonic() - self.start)
        try:
            done = run_python(module, "-u", *arguments, under=under, timeout=max(left, 0))
        except subprocess.TimeoutExpired as error:
            printed = (error.stdout or b"").decode(errors="replace")
            return self.add(
                title, "FAILED", f"{printed}\nOut of time. Run it by itself, with STEPS."
            )
        if under and "Device not supported" in done.stdout:
            return self.add(title, "skipped", "compute-sanitizer does not support this device.")
        return self.add(title, "FAILED" if done.returncode else "passed", done.stdout)


def module_for_gpu(report):
    status, gpus = subprocess.getstatusoutput(
        "nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv"
    )
    report.add("GPU", "FAILED" if status else "found", gpus)
    if status:
        sys.exit(
            "gpu-check needs an NVIDIA GPU and its driver. Without one, see `make gpu-rehearsal`."
        )
    try:
        module = build("gpu", ["gpu"], TFSC_CUDA="ON", TFSC_CUDA_ARCHITECTURES="native") / "gpu"
    except subprocess.CalledProcessError:
        report.add("Build", "FAILED")
        sys.exit("The build failed; its messages are above.")
    report.add("Build", "passed", subprocess.getoutput("nvcc --version"))
    return module


def run_step(report, module, step, inputs, rehearsal):
    def benchmark(title, name, *arguments, small=()):
        sizes = ["--points", "240", "--rounds", "1", *small] if rehearsal else []
        report.run(title, module, "-m", f"benchmarks.gpu.{name}", inputs, *arguments, *sizes)

    if step == "checks":
        report.run("Each kernel against the CPU, a brute force and itself", module, *EVERY_CHECK)
    elif step == "waste":
        benchmark("Executed and useful multiply-adds", "waste")
    elif step == "layer":
        benchmark("One convolution", "layer", small=["--widths", "16"])
    elif step in ("network", "peer"):
        for precision in ("float16", "TF32"):
            title = f"MinkUNet18 in {precision}" + " beside spconv-triton" * (step == "peer")
            arguments = ["--precision", precision, *["--peer"] * (step == "peer")]
            benchmark(title, "network", *arguments, small=["--width", "0.25", "--scans", "2"])
    elif rehearsal or not (sanitizer := shutil.which("compute-sanitizer")):
        report.add(step, "skipped", "It needs a GPU, and compute-sanitizer on PATH.")
    else:
        under = [sanitizer, "--tool", step, "--error-exitcode", "1"]
        checks = EVERY_CHECK if step == "memcheck" else SHARED_MEMORY_CHECKS
        report.run(step, module, *checks, under=under)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="*", choices=STEPS, help="by default, all")
    parser.add_argument("--seconds", type=float, default=570, help="for all steps together")
    parser.add_argument("--inputs", type=Path, default=ROOT / "gpu-inputs")
    parser.add_argument("--report", type=Path, default=ROOT / "gpu-report.md")
    parser.add_argument("--rehearse", action="store_true", help="at tiny sizes, under emulation")
    options = parser.parse_args()
    report = Report(options.report, options.seconds)

    if not options.rehearse:
        module = module_for_gpu(report)
    elif emulated := importlib.util.find_spec("_kernels"):
        module = Path(emulated.origin).parent
        report.add("GPU", "emulated", "This is a rehearsal. Its times say nothing about a GPU.")
    else:
        parser.error("--rehearse runs through tests/cuda/on-emulated-gpu.")
    for step in options.steps or STEPS:
        run_step(report, module, step, options.inputs.resolve(), options.rehearse)
    print(f"Wrote {options.report}")
    return 0 if report.passed else "gpu-check failed."


if __name__ == "__main__":
    sys.exit(main())
