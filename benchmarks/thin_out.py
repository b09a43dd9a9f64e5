"""thin_out.py DATA OUT STEP: keep every STEP-th frame, so that a study fits on a CPU."""

import sys
from dataclasses import replace

from mmskel_plugin.datasets.store import open_data, write_data

source, output_path, step = open_data(sys.argv[1]), sys.argv[2], int(sys.argv[3])
clips = (source[clip_index] for clip_index in range(len(source)))
subsampled = (replace(clip, keypoints=clip.keypoints[:, ::step]) for clip in clips)
splits = {
    name: [clip_name.decode() for clip_name in source.names[split]]
    for name, split in source.splits.items()
}
write_data(output_path, subsampled, source.layout, source.classes, splits)
