"""Refusing to test a model on the poses of another pose model than it was trained on."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmskel_plugin.datasets.dataset import iterate_built_datasets
from mmskel_plugin.engine.checkpoints import KEY
from mmskel_plugin.video.estimator import check_same_estimator, parse_identity


class EstimatorHook(Hook):
    """Stores the training data's `PoseModel.identity` in checkpoints; checks the test data's."""

    estimator: dict[str, str] | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self.estimator = parse_identity(checkpoint.get(KEY, {}).get("estimator"), "the checkpoint")

    def before_train(self, runner: Runner) -> None:
        datasets = iterate_built_datasets(runner.train_dataloader.dataset)
        self.estimator = next(filter(None, (item.store.estimator for item in datasets)), None)
        self._check_datasets(runner.train_dataloader.dataset)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if self.estimator:
            checkpoint[KEY]["estimator"] = self.estimator

    def before_test(self, runner: Runner) -> None:
        self._check_datasets(runner.test_dataloader.dataset)

    def _check_datasets(self, dataset: Any) -> None:
        for item in iterate_built_datasets(dataset):
            check_same_estimator(item.store.path, item.store.estimator, self.estimator)
