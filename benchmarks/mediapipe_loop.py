"""The reference for video.py: a plain loop over MediaPipe's own PoseLandmarker.

    unshare -n PYTHON benchmarks/mediapipe_loop.py POSE_MODEL OUTPUT.npz VIDEO...

It needs `mediapipe`, which sends usage metrics, so run it without a network. Array i of the output
is video i's (frames, 33, 4) in pixels, with zeros in the frames that have no pose.
"""

import sys

import cv2
import mediapipe as mp
import numpy as np


def estimate_video(pose_model, path):
    vision = mp.tasks.vision
    options = vision.PoseLandmarkerOptions(
        mp.tasks.BaseOptions(model_asset_path=pose_model), running_mode=vision.RunningMode.VIDEO
    )
    capture, poses = cv2.VideoCapture(path), []
    with vision.PoseLandmarker.create_from_options(options) as landmarker:
        while (frame := capture.read()[1]) is not None:
            image = mp.Image(mp.ImageFormat.SRGB, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
            result = landmarker.detect_for_video(image, round(capture.get(cv2.CAP_PROP_POS_MSEC)))
            pose = np.zeros((33, 4))
            for landmarks in result.pose_landmarks:
                pose = np.array([(item.x, item.y, item.z, item.visibility) for item in landmarks])
            poses.append(pose * (image.width, image.height, image.width, 1))
    return np.array(poses)


if __name__ == "__main__":
    pose_model, output_path, *paths = sys.argv[1:]
    np.savez(output_path, *(estimate_video(pose_model, path) for path in paths))
