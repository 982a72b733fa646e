"""beamtrack tells a robot where it is from 60 GHz Wi-Fi."""
