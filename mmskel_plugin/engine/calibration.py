"""Choosing a frame model's threshold on training recordings that a member has not trained on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from mmaction.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmskel_plugin.datasets.dataset import iterate_built_datasets
from mmskel_plugin.engine.hooks import unwrap_model
from mmskel_plugin.segmentation.comparison import THRESHOLDS, LabelledRecording, evaluate_recordings
from mmskel_plugin.segmentation.metrics import OVERLAP_PERCENTS
from mmskel_plugin.segmentation.settings import FrameSettings


@HOOKS.register_module()
class CalibrationHook(Hook):
    """For the first `share` of the epochs, each member of the ensemble holds out one fold.

    Their out-of-fold scores then determine the threshold and whether people or scenes are decoded.
    Afterwards, all members train on all recordings.
    """

    priority = "HIGH"  # before the checkpoint is saved

    def __init__(self, share: float = 0.3) -> None:
        self.share = share

    def before_train_epoch(self, runner: Runner) -> None:
        unwrap_model(runner).holds_out = runner.epoch < round(self.share * runner.max_epochs)

    def after_train_epoch(self, runner: Runner) -> None:
        if runner.epoch + 1 != round(self.share * runner.max_epochs):
            return
        model = unwrap_model(runner).eval()
        recordings = []
        for dataset in iterate_built_datasets(runner.train_dataloader.dataset):
            for index, fold in enumerate(dataset.folds.tolist()):
                if 0 <= fold < model.backbone.member_count:
                    info = dataset.load_recording(index)
                    scored = model.score_keypoints(info["keypoints"], info["fps"], member=fold)
                    recordings.append(LabelledRecording(info["frame_dir"], info["spans"], scored))
        settings = model.get_settings()
        model.train()
        if not recordings:
            runner.logger.warning(
                f"The threshold stays {settings.threshold}: calibration needs two or more "
                "training recordings."
            )
            return
        settings = calibrate_settings(recordings, settings)
        model.threshold.fill_(settings.threshold)
        model.per_person.fill_(settings.per_person)
        runner.logger.info(
            f"From {len(recordings)} held-out training recordings: "
            f"threshold={settings.threshold}, per_person={settings.per_person}"
        )


def calibrate_settings(
    recordings: Sequence[LabelledRecording], settings: FrameSettings
) -> FrameSettings:
    """Maximize the mean segment F1, less a penalty for leaving the defaults.

    The penalty is about the effect of one span on the F1, so few spans move the threshold little.
    """
    has_groups = any(len({t.person for t in r.scored.tracks}) > 1 for r in recordings)
    may_pool = has_groups and not any(recording.has_person_labels for recording in recordings)
    penalty = 1 / max(1, sum(len(recording.spans) for recording in recordings))

    def compute_objective(candidate: FrameSettings) -> float:
        metrics = evaluate_recordings(recordings, candidate)
        mean_f1 = np.mean([metrics[f"f1_{percent}"] or 0 for percent in OVERLAP_PERCENTS])
        deviation = 4 * abs(candidate.threshold - 0.5) + 2 * (not candidate.per_person)
        return float(mean_f1 - penalty * deviation)

    candidates = [
        replace(settings, threshold=threshold, per_person=per_person)
        for per_person in ([True, False] if may_pool else [True])
        for threshold in THRESHOLDS
    ]
    return max(candidates, key=compute_objective)
