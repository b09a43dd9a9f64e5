"""The layout functions, at the import path that the docs give."""

from mmskel_plugin.skeleton.layouts import build_layout, register_layout

__all__ = ["build_layout", "register_layout"]
