"""What the service and a robot share: the errors, the answers and the HTTP client. No numpy.

The ROS package ships this folder as `beamtrack_ros.api`. So it keeps to relative imports, and to
the Python 3.10 of ROS 2 Humble.
"""
