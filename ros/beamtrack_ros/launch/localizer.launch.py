"""Takes the place of nav2_bringup's localization_launch.py. With `map:=`, it serves that map."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node

from launch import LaunchDescription

PARAMETERS = ("station", "url", "collect_url", "token_file", "origin", "mode")
"""Arguments that, where given, override the parameter file."""


def nodes(context):
    given = context.launch_configurations
    clock = {"use_sim_time": given["use_sim_time"].lower() == "true"}
    overrides = {name: given[name] for name in PARAMETERS if given[name]}

    def node(package, executable, name, *parameters):
        return Node(
            package=package,
            executable=executable,
            name=name,
            namespace=given["namespace"],
            parameters=[*parameters, clock],
            # As in Nav2's launch files, each namespace has a TF tree of its own.
            remappings=[("/tf", "tf")],
            output="screen",
        )

    found = [node("beamtrack_ros", "localizer", "beamtrack", given["params_file"], overrides)]
    if given["map"]:
        managed = {"autostart": True, "node_names": ["map_server"]}
        found += [
            node("nav2_map_server", "map_server", "map_server", {"yaml_filename": given["map"]}),
            node("nav2_lifecycle_manager", "lifecycle_manager", "lifecycle_manager_map", managed),
        ]
    return found


def generate_launch_description():
    config = Path(get_package_share_directory("beamtrack_ros"), "config", "localizer.yaml")
    defaults = dict.fromkeys([*PARAMETERS, "namespace", "map"], "")
    defaults |= {"use_sim_time": "false", "params_file": str(config)}
    arguments = [DeclareLaunchArgument(name, default_value=text) for name, text in defaults.items()]
    return LaunchDescription([*arguments, OpaqueFunction(function=nodes)])
