"""A ROS 2 node that localises a robot by beamtrack. It runs on Python 3.10."""
