"""A file that replaces another reaches the disk before it takes that one's name."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

# Prints the inode of each file that is flushed, and of each that is renamed onto a file that is not hidden. With
# LIKE_NFS it refuses the conditional rename, as NFS does.
WATCHER = r"""
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
  struct stat status;
  if (fstat(file, &status) == 0) dprintf(1, "flush %lu\n", status.st_ino);
  return syscall(SYS_fsync, file);
}

int rename(const char* from, const char* to) {
  struct stat status;
  if (!strstr(to, ".serrate-") && access(to, F_OK) == 0 && stat(from, &status) == 0) {
    dprintf(1, "replace %lu\n", status.st_ino);
  }
  return syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}

int renameat2(int here, const char* from, int there, const char* to, unsigned flags) {
  errno = EINVAL;
  return getenv("LIKE_NFS") ? -1 : syscall(SYS_renameat2, here, from, there, to, flags);
}
"""

SAVE = (
    "import serrate as sr\nfor end in 'npy npz safetensors nii.gz hdr'.split(): sr.save('a.' + end, sr.ones((1,) * 4))"
)


@pytest.fixture(scope="module")
def watcher(tmp_path_factory):
    library = tmp_path_factory.mktemp("watcher") / "watcher.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library], input=WATCHER, text=True, check=True)
    return str(library)


@pytest.mark.parametrize("system", [{}, {"LIKE_NFS": "1"}], ids=["local", "nfs"])
@pytest.mark.parametrize(("way", "files"), [("save", 6), ("convert", 2), ("run", 40)])
def test_only_a_file_that_replaces_another_is_flushed_and_that_comes_first(program, watcher, system, way, files):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) {y = Neg(x)}'
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    Path("in").mkdir()
    for number in range(40):
        np.save(f"in/{number}.npy", np.ones(2, "f"))
    line = {
        "save": [sys.executable, "-B", "-c", SAVE],
        "convert": [program, "convert", "m.onnx", "-o", "standard.onnx", "--external-weights"],
        "run": [program, "run", "m.onnx", "in", "-o", "out"],
    }[way]
    environment = os.environ | system | {"LD_PRELOAD": watcher}
    first, second = (subprocess.check_output(line, env=environment, text=True).splitlines() for _ in range(2))
    assert first == []
    flushed = set()
    for action, inode in map(str.split, second):
        assert action == "flush" or inode in flushed
        flushed ^= {inode}
    assert len(second) == 2 * files
