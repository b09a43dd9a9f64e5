from setuptools import find_packages, setup

setup(
    name="mmskel",
    version="0.1.0",
    description="Padding-free skeleton action recognition for MMAction2",
    python_requires=">=3.14",
    # The wheel carries configs/ inside the package, where config_path() finds it.
    packages=[*find_packages(include=["mmskel_plugin*"]), "mmskel_plugin.configs"],
    py_modules=["mmskel_command"],
    package_dir={"mmskel_plugin.configs": "configs"},
    package_data={"": ["*.j2"], "mmskel_plugin.configs": ["*/*"]},
    install_requires=[
        "torch>=2.16",
        "mmaction2==1.2.0",
        "mmcv-lite==2.1.0",
        "mmengine==0.10.7",
        "importlib_metadata",  # mmaction2 imports it without asking for it
        "setuptools<82",  # "mmaction::" config bases need pkg_resources
        "filelock",
        "jinja2",
        "matplotlib",
        "numpy>=2",
        "onnx",
        "onnx-ir",
        "onnxruntime",
        "onnxscript",
        "orjson",
        "pandas",
        "pyarrow",
        "rich",
        "scikit-learn",
        "scipy",
    ],
    extras_require={"video": ["ai-edge-litert", "av"]},
    entry_points={"console_scripts": ["mmskel = mmskel_command:main"]},
)
