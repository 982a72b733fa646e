from setuptools import setup

NAME = "beamtrack_ros"

setup(
    name=NAME,
    version="0.2.0",
    description="Localises a robot by beamtrack, in AMCL's place or beside it.",
    python_requires=">=3.10",
    # `api` is a link to the client in the repository's api/ folder.
    packages=[NAME, f"{NAME}.api"],
    install_requires=["httpx>=0.22"],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", ["launch/localizer.launch.py"]),
        (f"share/{NAME}/config", ["config/localizer.yaml"]),
    ],
    entry_points={"console_scripts": [f"localizer = {NAME}.node:main"]},
)
