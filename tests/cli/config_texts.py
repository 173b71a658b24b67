"""What config files hold, for the command's tests and as the fuzzer's seeds."""

# By the file's name. Each says: --orient LPS --scale-intensity -10,90 --size 18,19,20 --argmax --no-restore.
ONE_JOB: dict[str, str] = {
    "line": "--orient LPS --scale-intensity=-10,90 --size 18,19,20 --argmax --no-restore -o elsewhere",
    "lines.txt": "\ufeff# Steps\r\n--orient\u00a0'LPS' \\\r\n--scale-intensity\r\n-10,90\r\n"
    "--size 18 19 20  # voxels\r\n--argmax\r--no-restore",
    "job.ini": '[run]\nSteps = "orient LPS", "scale-intensity -10,90", "size 18,19,20", argmax\nno-restore: yes\n',
    "job.toml": '[run]\nsteps = [\n  {orient = "LPS"},\n  {scale_intensity = [-10, 90.0]},\n  "size 18,19,20",\n]\n'
    "normalize = false\nargmax = true\nsoftmax = false\nno-restore = true\nthreads = 0",
    "tables.TOML": 'argmax = true\nrestore = false\n[[steps]]\norient = "LPS"\n[[steps]]\nscale-intensity = "-10,90"\n'
    "[[steps]]\nsize = [18, 19, 20]\n",
    "job.json": '\ufeff{"argmax": true, "no_restore": true,\r\n'
    '"steps": [{"orient": "LPS"}, ["scale-intensity", [-10, 90]], "--size 18,19,20"]}\r\n',
    "job.yaml": "\ufeff---\r\nargmax: on\r\nrestore: no\r\nsteps:\r\n- orient: LPS  # as trained\r\n"
    "- normalize: false\r\n- scale_intensity:\r\n  - -10\r\n  - 90\r\n- size: [18, 19, 20]\r\n...\r\n",
}

EVERY_FLAG = """--channels _a,_b --orient RAS --spacing 1,2,3,nearest --resize 8 --size 8,9,10 --crop-foreground 1
--scale-intensity --normalize nonzero,per-channel --window 4,4,4 --overlap 0.5 --blend gaussian --margin auto
--outputs y --threads 1 --precision float32 --strict --resume --overwrite --sigmoid --threshold 0.5 --largest-component
--preview --same-grid --allow-nan --images x
"""

# The file's name, its text, and a part of the message.
WRONG: list[tuple[str, str, str]] = [
    ("job", "argmax\nspaceing = 2", "job, line 2: --spaceing"),
    ("job", "\n\nsize = big", "job, line 3: --size"),
    ("job", "# nothing", "got none"),
    ("job", "argmax = maybe", "true or false"),
    ("job", "--outputs", "expected a value"),
    ("job.ini", "argmax =", "expected a value"),
    ("job", "precision = half", '"float32", "bfloat16" or "int8"'),
    ("job", "output-dir = my results", "put it in quotes"),
    ("job", "--config job", "no flag that a file"),
    ("job", "--help", "no flag that a file"),
    ("job", 'orient = "RAS', "quote"),
    ("job", "\x1b[2J = 1", r"--\x1b"),
    ("job", "a\0r\0", "UTF-16"),
    ("job", '{"argmax": true}', "must end in .json"),
    ("job", "size = 8\norient = RAS", "keys have no order"),
    ("job", "--size 8\norient = RAS", "keys have no order"),
    ("job.json", '{"orient": null}', "null"),
    ("job.json", '{"output-dir": "a\\u0000b"}', "null"),
    ("job.json", '{"orient": ', "JSON"),
    ("job.json", '["argmax"]', "expected a mapping"),
    ("job.json", '{"job": {"argmax": true}}', 'key "job": --job is no flag'),
    ("job.json", '{"size": [[8]]}', "a list of them"),
    ("job.json", '{"size": 8, "orient": "RAS"}', "keys have no order"),
    ("job.json", '{"size": 1, "size": 3}', "twice"),
    ("job.json", '{"restore": true, "no_restore": true}', "twice"),
    ("job.json", '{"steps": ["size 8"], "normalize": true}', "keys have no order"),
    ("job.json", '{"steps": {"size": 8, "orient": "RAS"}}', "expected a list"),
    ("job.json", '{"steps": [{"size": 8, "orient": "RAS"}]}', "one step in each item"),
    ("job.json", '{"steps": ["resume"]}', "beside the list"),
    ("job.json", '{"steps": ["argmax", "softmax"]}', "cannot come after"),
    ("job.json", '{"steps": ["argmax", "size 8"]}', "cannot come after"),
    ("job.json", '{"steps": ["threshold 1"], "threshold": 2}', "twice"),
    ("job.json", '{"steps": ["steps"]}', "no step"),
    ("job.toml", "orient = RAS", "TOML is broken in line 1"),
    ("job.toml", 'spacing = 1\norient = "RAS"', "keys have no order"),
    ("job.toml", "output-dir = 2024-01-02", "in quotes"),
    ("job.yaml", "orient: RAS\nspacing: 1", "keys have no order"),
    ("job.yaml", "argmax: true\n---\nsoftmax: true", "one YAML document"),
    ("job.yaml", "argmax: true\nsize: [8", "YAML is broken"),
    ("job.yaml", "argmax:", "null"),
    ("job.yml", "size: &size [*size]", "a list of them"),
    ("job.yml", ",", "one YAML document"),
    ("job.yml", "", "got none"),
]
