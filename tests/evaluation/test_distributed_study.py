import csv
import subprocess
import sys

from tests.engine.test_configs import write_test_data


def test_every_ablation_trains_on_two_ranks(tmp_path):
    """DDP fails in the second step if the first left a parameter unused."""
    data = write_test_data(tmp_path / "data", "sbu", 2)
    ablations = {
        "tguagcn": [dict(gated_unit=False, se=False), dict(attention=False, skip_padding=False)],
        "sargcn": [dict(attention=False, num_blocks=5), dict(residual=False, num_blocks=7)],
    }
    rows = [
        dict(
            name=f"{model} {n}", config=f"{model}_ntu60_xsub", options={"model.backbone": overrides}
        )
        for model, variants in ablations.items()
        for n, overrides in enumerate(variants)
    ]
    (tmp_path / "all.py").write_text(f"seeds = [0]\nrows = {rows}")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    loopback = ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]
    study = f"-m mmskel_plugin study all.py --launcher pytorch --epochs 2 --data {data}".split()
    process = subprocess.run(
        [*torchrun, *loopback, *study], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr[-4000:]
    with (tmp_path / "work_dirs/studies/all.csv").open() as file:
        assert [row["Model"] for row in csv.DictReader(file)] == [row["name"] for row in rows]
