<?xml version="1.0"?>
<package format="3">
  <name>beamtrack_ros</name>
  <version>0.2.0</version>
  <description>Localises a robot by beamtrack, in AMCL's place or beside it.</description>
  <maintainer email="maintainers@example.org">The beamtrack maintainers</maintainer>
  <license>Unspecified</license>

  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>python3-httpx</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
