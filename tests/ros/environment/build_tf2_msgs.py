"""Adds tf2_msgs/TFMessage, which the wheels lack, to the environment that runs this.

ROS's own generators write the code. It is compiled as one library, under each name that ROS loads.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from rosidl_generator_c.cli import GenerateC
from rosidl_generator_py.cli import GeneratePython
from rosidl_typesupport_c.cli import GenerateCTypesupport
from rosidl_typesupport_fastrtps_c.cli import GenerateFastRTPSCTypesupport
from rosidl_typesupport_introspection_c.cli import GenerateIntrospectionCTypesupport

PREFIX = Path(sys.prefix)
MESSAGE = """#include "geometry_msgs/msg/TransformStamped.idl"
module tf2_msgs { module msg {
  struct TFMessage { sequence<geometry_msgs::msg::TransformStamped> transforms; };
}; };
"""
USES = ("builtin_interfaces", "std_msgs", "geometry_msgs")
SUPPORTS = ["rosidl_typesupport_fastrtps_c", "rosidl_typesupport_introspection_c"]


def generate(folder):
    (folder / "msg").mkdir()
    (folder / "msg" / "TFMessage.idl").write_text(MESSAGE)
    for generator in (
        GenerateC("c"),
        GeneratePython("py", typesupport_implementations=["rosidl_typesupport_c"]),
        GenerateCTypesupport("c", typesupport_implementations=SUPPORTS),
        GenerateFastRTPSCTypesupport("fastrtps_c"),
        GenerateIntrospectionCTypesupport("introspection_c"),
    ):
        used = [PREFIX / "share" / package for package in USES]
        generator.generate("tf2_msgs", [f"{folder}:msg/TFMessage.idl"], used, folder)


def compile_library(folder, library):
    headers = [folder.parent, PREFIX / "include", *(PREFIX / "include").iterdir()]
    headers += [sysconfig.get_path("include"), np.get_include()]
    libraries = [*SUPPORTS, "rosidl_typesupport_c", "rosidl_typesupport_fastrtps_cpp"]
    libraries += ["rosidl_runtime_c", "rcutils", "fastcdr", "stdc++"]
    for package in USES:
        parts = ("rosidl_generator_c", "rosidl_generator_py", *SUPPORTS)
        libraries += [f"{package}__{part}" for part in parts]
    command = ["gcc", "-shared", "-fPIC", "-w", "-o", library, f"-L{PREFIX / 'lib'}"]
    command += [*folder.rglob("*.c"), *folder.rglob("*.cpp"), *(f"-I{path}" for path in headers)]
    subprocess.run([*command, *(f"-l{name}" for name in libraries)], check=True)


os.environ["AMENT_PREFIX_PATH"] = sys.prefix
package = Path(sysconfig.get_path("platlib"), "tf2_msgs")
module = package / "tf2_msgs_s__rosidl_typesupport_c.so"
with TemporaryDirectory() as scratch:
    sources = Path(scratch, "tf2_msgs")
    sources.mkdir()
    generate(sources)
    shutil.copytree(sources, package)
    compile_library(sources, module)
for support in SUPPORTS:
    (PREFIX / "lib" / f"libtf2_msgs__{support}.so").symlink_to(module)
