"""Entry point of the mmskel command. Imported first, it defers the plugin's registration."""

from mmskel_plugin.cli.main import main

__all__ = ["main"]
