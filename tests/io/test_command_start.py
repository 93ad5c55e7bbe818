"""The command before and after its own code runs. Most tests give it a stand-in for the package."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from helpers import ROOT, child_environment

COMMAND = [sys.executable, "-m", "_tf_sparseconv_command"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
NOTE = "I0000 00:00:1.5 1 port.cc:153] a note"
WAIT = "print(flush=True); time.sleep(60)"
# Imports can do this, which is why catching KeyboardInterrupt is not enough.
SWALLOWING = f"try:\n    {WAIT}\nexcept BaseException:\n    raise ImportError('interrupted')"


def start(folder, code, level=None):
    shutil.copy(ROOT / "_tf_sparseconv_command.py", folder)
    (folder / "tf_sparseconv").mkdir()
    (folder / "tf_sparseconv" / "__init__.py").touch()
    (folder / "tf_sparseconv" / "cli.py").write_text(f"import atexit, os, time\n{code}")
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    environment |= {"TF_CPP_MIN_LOG_LEVEL": level} if level else {}
    return subprocess.Popen(
        COMMAND,
        cwd=folder,
        env=environment,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # background jobs ignore it
        **PIPES,
    )


def test_an_error_is_one_line_where_onednn_is_on(tmp_path):
    environment = child_environment(TF_ENABLE_ONEDNN_OPTS="1")
    environment.pop("TF_CPP_MIN_LOG_LEVEL", None)
    command = [*COMMAND, "export", "gone.keras", "out"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, **PIPES)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and line.startswith("tf-sparseconv: error: gone.keras")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
@pytest.mark.parametrize(
    "code",
    [SWALLOWING, f"def main(): {WAIT}", f"def main(): atexit.register(exec, {WAIT!r}, globals())"],
    ids=["starting", "running", "ending"],
)
def test_a_signal_ends_it_without_a_traceback(tmp_path, code, number, status):
    with start(tmp_path, code) as command:
        assert command.stdout.readline() == "\n"
        os.killpg(command.pid, number)
        assert (command.stderr.read(), command.wait()) == ("", status)


@pytest.mark.parametrize(("level", "shown"), [(None, ""), ("0", f"{NOTE}\n")])
def test_only_notes_are_hidden_even_if_the_import_crashes(tmp_path, level, shown):
    code = f"os.write(2, b'{NOTE}\\nF0000 00:00:1.5 no AVX\\n'); os.kill(os.getpid(), 9)"
    with start(tmp_path, code, level) as command:
        assert command.stderr.read() == f"{shown}F0000 00:00:1.5 no AVX\n"
