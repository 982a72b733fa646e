# The defaults. In a Nav2 parameter file, call this block `beamtrack`, or it sets every node's.
/**:
  ros__parameters:
    url: http://127.0.0.1:8000
    mode: localize
    origin: live
    global_frame_id: map
    tf_broadcast: true
    transform_tolerance: 1.0
    set_initial_pose: false
    initial_pose: {x: 0.0, y: 0.0, yaw: 0.0}
    recovery_distance: 1.0
