"""The docs' `sh` commands and Python examples run, in reading order.

Blocks marked `shell` install, benchmark or need a cluster. They are not run here.
"""

import re
import shlex
from pathlib import Path

import numpy as np

from mmskel_plugin.cli.main import main
from tests.formats import samples

ROOT = Path(__file__).parents[1]
PAGES = ["README", "docs/data", "docs/training", "docs/inference", "docs/papers", "docs/formats"]
CODE_BLOCK_PATTERN = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)


def write_inputs(directory):
    for index, name in enumerate(["anna", "ben", "cara", "dev", "eli"]):
        for label, swing in (("wave", 5), ("jump", 40)):
            xyz = samples.generate_person(33, amplitude=swing, seed=index, dims=3) / (
                640,
                640,
                640,
                1,
            )
            rows = samples.build_wide_rows(xyz, channels=("x", "y", "z", "visibility"))
            samples.write_file(directory / f"my_clips/{label}/{name}.csv", samples.format_csv(rows))
    np.save(directory / "clip.npy", np.tile(xyz, (2, 1, 1)))
    np.save(directory / "recording.npy", np.tile(xyz, (5, 1, 1)))
    for index in range(4):
        body = samples.generate_person(25, seed=index, dims=3, score=False) / 100
        name = f"S001C00{index % 2 + 1}P001R001A00{index + 1}.skeleton"
        samples.write_file(
            directory / "nturgb+d_skeletons" / name,
            samples.format_ntu([{7: frame} for frame in body]),
        )
    samples.write_file(
        directory / "NTU_RGBD_samples_with_missing_skeletons.txt", "S001C002P005R002A008\n"
    )
    for split in ("train", "val"):
        labels = {f"{split}{n}": {"label": f"class {n}", "label_index": n} for n in range(400)}
        samples.write_file(directory / f"kinetics-skeleton/kinetics_{split}_label.json", labels)
        for index in range(2):
            frames = [[pose / (640, 640, 1)] for pose in samples.generate_person(18, seed=index)]
            path = directory / f"kinetics-skeleton/kinetics_{split}/{split}{index}.json"
            samples.write_file(path, samples.build_kinetics_json(frames))


def test_documented_commands_run(tmp_path, monkeypatch):
    write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    executed_commands = set()
    for page in PAGES:
        for language, text in CODE_BLOCK_PATTERN.findall(
            (ROOT / f"{page}.md").read_text(encoding="utf-8")
        ):
            if language == "python":
                if "import " in text:  # the others are configs and outlines
                    exec(text, {})
                continue
            for line in text.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                epoch_flags = ["--epochs=2"] if arguments[0] in ("train", "study") else []
                assert program == "mmskel" and main([*arguments, *epoch_flags]) == 0, line
                executed_commands.add(arguments[0])
    assert executed_commands == {
        "convert",
        "inspect",
        "train",
        "test",
        "report",
        "study",
        "fuse",
        "predict",
        "export",
    }


def test_all_command_pages_are_listed_and_links_resolve():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        text = page.read_text(encoding="utf-8")
        assert "```sh\n" not in text or str(page.relative_to(ROOT).with_suffix("")) in PAGES
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (page.parent / target).exists(), f"{page}: {target}"


def test_demo_reaches_accuracy_and_uses_new_directory(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    assert float(re.search(r"generated clips: ([\d.]+)%", capsys.readouterr().out)[1]) > 85
    assert main(["demo", "--epochs=1"]) == 0
    assert sorted(path.name for path in (tmp_path / "work_dirs").iterdir()) == ["demo_1", "demo_2"]
