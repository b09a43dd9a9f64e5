"""From video to poses, and drawing results. PyAV, OpenCV and LiteRT are the `video` extra."""
