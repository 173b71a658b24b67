"""What config files hold, for the command's tests and as the fuzzer's seeds."""

# Each says: --orient LPS --scale-intensity -10,90 --size 8,9,10 --argmax --no-restore.
ONE_JOB: dict[str, str] = {
    "line": "--orient LPS --scale-intensity=-10,90 --size 8,9,10 --argmax --no-restore -o elsewhere",
    "lines": "\ufeff# Steps\r\n--orient 'LPS' \\\r\n--scale-intensity\r\n-10,90\r\n"
    "--size 8 9 10  # voxels\r\n--argmax\r\n--no-restore",
    "toml": '[run]\norient = "LPS"\nscale_intensity = [-10, 90]\nnormalize = false\nsize = [\n  8,\n  9, 10\n]\n'
    "argmax = true\nsoftmax = false\nno-restore = True\nthreads = 0",
    "plain": "Orient:\u00a0LPS\rscale-intensity -10,90\rsize=8,9,10\rargmax\rno-restore\r",
    "json": '\ufeff{"orient": "LPS",\r\n"scale-intensity": [-10, 90], "size": [8, 9, 10], "argmax": true, '
    '"no_restore": true}\r\n',
}

EVERY_FLAG = """--channels _a,_b --orient RAS --spacing 1,2,3,nearest --resize 8 --size 8,9,10 --crop-foreground 1
--scale-intensity --normalize nonzero,per-channel --window 4,4,4 --overlap 0.5 --blend gaussian --margin auto
--outputs y --threads 1 --precision float32 --strict --resume --sigmoid --threshold 0.5 --largest-component --preview
"""

# With a part of the message, for a file named "job".
WRONG: dict[str, str] = {
    "argmax\nspaceing = 2": "job, line 2: --spaceing",
    "\n\nsize = big": "job, line 3: --size",
    "# nothing": "got none",
    "argmax = maybe": "true or false",
    "precision = half": "float32 or bfloat16",
    "output-dir = my results": "put it in quotes",
    "--config job": "no flag that a file",
    "--help": "no flag that a file",
    'orient = "RAS': "quote",
    "\x1b[2J = 1": r"--\x1b",
    "a\0r\0": "UTF-16",
    '{"orient": null}': "null",
    '{"output-dir": "a\\u0000b"}': "null",
    '{"orient": ': "JSON",
    '{"run": {"argmax": true}}': 'key "run": expected a plain value',
    '{"size": [[8]]}': "deeper JSON",
}
